"""Names, labels and ports that the parts of a run must agree on."""

from enum import StrEnum

GROUP = "evalrun.dev"
VERSION = "v1alpha1"
API_VERSION = f"{GROUP}/{VERSION}"

RUN_LABEL = f"{GROUP}/run"
RUN_UID_LABEL = f"{GROUP}/run-uid"
ROLE_LABEL = f"{GROUP}/role"
SANDBOX_LABEL = f"{GROUP}/sandbox"
SANDBOX_UID_LABEL = f"{GROUP}/sandbox-uid"
NETWORK_LABEL_PREFIX = f"{GROUP}/network-"
"""With a number, marks the pods on one network of a sandbox. The value is the sandbox's UID."""

SAMPLE_ANNOTATION = f"{GROUP}/sample"
"""On an EvalSandbox, the `id/epoch` of the sample that it serves."""
LOG_ANNOTATION = f"{GROUP}/log"
TASK_ANNOTATION = f"{GROUP}/task"
MODEL_ANNOTATION = f"{GROUP}/model"
"""On an EvalSandbox, the number, task and model of its sample's log."""
RETIRED_ANNOTATION = f"{GROUP}/retired"
"""On an EvalSandbox, asks the operator to delete its pods and then it.

A foreground deletion does the same, but costs nine more requests, by a garbage collector that the whole cluster shares.
"""
RETRY_ANNOTATION = f"{GROUP}/retry"
"""On a finished EvalRun, each new value runs its errored samples again."""
IMAGES_ANNOTATION = f"{GROUP}/images"
SOURCE_ANNOTATION = f"{GROUP}/source"
"""On a run's volume, the images that it started with and the hash of its `source.configMap`."""
READER_IMAGE_ANNOTATION = f"{GROUP}/reader-image"
"""On a run's volume, the image that can serve its logs."""
READER_PLACEMENT_ANNOTATION = f"{GROUP}/reader-placement"
"""On a run's volume, the `READER_PLACEMENT` fields of the recorder's pod spec, as JSON."""
READER_PLACEMENT = ("imagePullSecrets", "nodeSelector", "tolerations", "priorityClassName")

RECORDER_PORT = 7443
"""Mutual TLS, for the run's workers and the operator."""
CANARY_PORT = 7444
"""Open to all ingress on the recorder, so a sandbox that can't connect is held by its own egress policy."""
VIEW_PORT = 7445
"""Plain HTTP on the recorder's loopback, so only a port-forward reaches it."""

DATA_DIR = "/data"
"""Where the recorder mounts the run's volume."""
SOURCE_DIR = "/source"
"""Where a worker mounts the run's copy of `source.configMap`."""
CACHE_DIR = "/cache"
"""Where a worker mounts `runner.cacheClaim`."""


class Role(StrEnum):
    """A pod's part in a run, and the common name in its certificate."""

    OPERATOR = "operator"
    RECORDER = "recorder"
    WORKER = "worker"
    SANDBOX = "sandbox"
    READER = "reader"


def prefix(run_name: str, run_uid: str) -> str:
    """Starts the name of all that a run owns. The UID keeps it apart from an earlier run of the same name."""
    return f"{run_name[:32].replace('.', '-').rstrip('-')}-{run_uid[:8]}"


def volume_name(run_uid: str) -> str:
    return f"evalrun-{run_uid}"
