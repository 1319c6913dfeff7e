"""Sets up inspect-k8s-sandbox, in a venv of its own because it needs an older Kubernetes client."""

import json
import os
import re
import shlex
from functools import cache
from pathlib import Path

from benchmarks import cluster
from benchmarks.machine import LOCAL, ROOT, STATE, scratch, sh

VENV = STATE / "peer"
PINS = Path(__file__).with_name("peer-requirements.txt")
COREDNS = "localhost/evalrun/coredns:bench"
SETTINGS = {"peer": {}, "peer-tuned": {"INSPECT_MAX_POD_OPS": "64", "INSPECT_POD_RESTART_CHECK": "false"}}
"""By arm."""


@cache
def install() -> Path:
    """Returns the Helm values. What the peer shares with us, Inspect above all, is at our version."""
    sh("uv", "venv", "--allow-existing", "--python", ROOT / ".venv/bin/python", VENV)
    ours = re.sub(r"(?m)^kubernetes==.*", "", (ROOT / "requirements.txt").read_text())
    pins = "--requirements", PINS, "--constraints", "-"
    sh("uv", "pip", "install", "--compile-bytecode", "--python", VENV, *pins, stdin=ours)
    helm = (LOCAL / "bin/helm").resolve()
    _wrap(helm)
    resources = cluster.sandbox_resources()
    resources["requests"]["cpu"] = "10m"  # Its DNS sidecar always asks for 100m, and 16 pods must fit on two cores.
    service = {"image": cluster.sandbox_image(), "resources": resources, "runtimeClassName": "CLUSTER_DEFAULT"}
    # Its network policies need Cilium.
    values = {"networkPolicy": {"enabled": False}, "services": {"default": service}}
    if (coredns := helm.with_name("coredns")).exists():  # Our own node, which can't pull the peer's usual image.
        _load_image(coredns)
        as_root = {"runAsUser": 0, "runAsGroup": 0, "runAsNonRoot": False}
        values |= {"corednsImage": COREDNS, "corednsSecurityContext": as_root}
    path = VENV / "values.yaml"
    path.write_text(json.dumps(values))
    return path


def environment(arm: str, namespace: str) -> dict[str, str]:
    return {"PATH": f"{VENV / 'bin'}:{os.environ['PATH']}", "INSPECT_K8S_DEFAULT_NAMESPACE": namespace, **SETTINGS[arm]}


def _wrap(helm: Path) -> None:
    """The peer can't parse a version with two plus signs, which conda-forge's Helm has."""
    version = sh(helm, "version", "--short").partition("+")[0].strip()
    wrapper = VENV / "bin/helm"
    wrapper.write_text(f'#!/bin/sh\n[ "$1" = version ] && exec echo {version}\nexec {shlex.quote(str(helm))} "$@"\n')
    wrapper.chmod(0o755)


def _load_image(coredns: Path) -> None:
    control = ROOT / "hack/cluster.sh"
    if COREDNS in sh(control, "node", "ctr", "--namespace", "k8s.io", "images", "list", "--quiet"):
        return
    with scratch() as folder:
        container = sh("buildah", "from", "scratch").strip()
        sh("buildah", "copy", container, coredns, "/coredns")
        sh("buildah", "commit", "--rm", container, f"docker-archive:{folder}/image.tar:{COREDNS}")
        sh(control, "load", folder / "image.tar")
