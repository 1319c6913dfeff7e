"""EvalSandbox: the pods for one attempt at one sample.

The spec holds only what shapes a pod. Commands, variables and files go from the worker straight to each
proxy, so no secret is stored in the cluster, and a sandbox can be started before its sample is known.
"""

from enum import StrEnum
from typing import Annotated, Literal

from pydantic import Field

from evalrun.api.base import Model, ObjectName, Quantity, Text
from evalrun.api.core import Resources

MAX_SERVICES = 32
MEMORY, DISK = "memory", "ephemeral-storage"
FOREIGN_POLICY, POLICY_CHANGED = "ForeignPolicy", "PolicyChanged"
"""The reasons for which a sandbox's network isn't what was declared. They cost a sample nothing."""

ComposeName = Annotated[str, Field(max_length=128, pattern=r"^[a-zA-Z0-9._-]+$")]
AbsolutePath = Annotated[str, Field(max_length=1024, pattern=r"^/")]
Capability = Annotated[str, Field(max_length=32, pattern=r"^[A-Z_]+$")]
Domain = Annotated[str, Field(max_length=253, pattern=r"^(\*\.)?[a-z0-9_-]+(\.[a-z0-9_-]+)*$")]


class Mount(Model):
    kind: Literal["volume", "tmpfs", "folder", "file"]
    """A named or anonymous `volume`, a `tmpfs`, or the copy of a `folder` or `file` beside the task."""
    target: AbsolutePath
    """Where it appears in the container."""
    volume: ComposeName | None = None
    """A named volume's name. Services that give the same name share it."""
    read_only: bool = False
    """Whether writing is refused."""
    size: Quantity | None = None
    """A tmpfs's size."""
    no_copy: bool = False
    """Leave a new volume empty, and don't fill it with what the image has at `target`."""


class Service(Model):
    name: ComposeName
    """The service's name in the Compose file."""
    image: Text
    """The image, after mapping."""
    pull_policy: Literal["Always", "IfNotPresent", "Never"] = "IfNotPresent"
    """When the node pulls the image."""
    architecture: Annotated[str, Field(pattern=r"^[a-z0-9]{1,16}$")] | None = None
    """The CPU architecture that the image needs."""
    hostname: Annotated[str, Field(max_length=63, pattern=r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$")] | None = None
    """The container's host name."""
    resources: Resources = Resources()
    """The resources that the task asks for, over the run's and the chart's defaults."""
    reserve: dict[str, Quantity] | None = None
    """The resources to request in full, because a node ran short of them under an earlier attempt. Each value is
    what a node can give, and caps a limit that neither the task nor the run declares."""
    mounts: list[Mount] = Field(default=[], max_length=64)
    """Volumes, `/dev/shm` included."""
    read_only: bool = False
    """Whether the root file system is read-only."""
    networks: list[ComposeName] = Field(default=[], max_length=32)
    """The service reaches those of its sandbox that share one of these."""
    internet: Literal["None", "Domains", "Public"] = "None"
    """What it reaches outside the cluster: nothing, the sandbox's `domains`, or any public address."""
    privileged: bool = False
    """Whether the container is privileged."""
    cap_add: list[Capability] = Field(default=[], max_length=64)
    """Capabilities to add."""
    cap_drop: list[Capability] = Field(default=[], max_length=64)
    """Capabilities to drop."""
    seccomp_unconfined: bool = False
    """Whether system calls go unfiltered."""
    no_new_privileges: bool = False
    """Whether setuid programs lose their power."""
    sysctls: dict[str, str] = {}
    """Kernel settings of the pod's own namespaces."""
    runtime_class_name: ObjectName | None = None
    """The RuntimeClass that the task asks for. The run's and the administrator's come first."""


class EvalSandboxSpec(Model):
    """The shape of a sandbox. Its owner is the EvalRun that it serves."""

    services: list[Service] = Field(min_length=1, max_length=MAX_SERVICES)
    """One pod for each. The first is the default."""
    domains: list[Domain] = Field(default=[], max_length=256)
    """The names that services with `internet: Domains` may reach. `*.` matches every subdomain."""


class HealthCheck(Model):
    test: list[str]
    """The command. It is healthy when this exits with 0."""
    interval: float = 30
    """Seconds between checks."""
    timeout: float = 30
    """Seconds that a check may take."""
    retries: int = 3
    """Failures in a row that make it unhealthy."""
    start_period: float = 0
    """Seconds during which failures don't count."""
    start_interval: float = 5
    """Seconds between checks during the start period."""


class ImageConfig(Model):
    """What an image says about how it starts. The helper is PID 1, so it must be told."""

    entrypoint: list[str] = []
    """The image's ENTRYPOINT."""
    cmd: list[str] = []
    """The image's CMD."""
    user: str = ""
    """The image's USER."""
    health_check: HealthCheck | None = None
    """The image's HEALTHCHECK."""


class SandboxPhase(StrEnum):
    PENDING = "Pending"
    """Not all pods are up yet; `reason` says what they wait for."""
    READY = "Ready"
    FAULTED = "Faulted"
    """The infrastructure lost it or couldn't start it. Another attempt may do better."""
    REFUSED = "Refused"
    """Its spec is beyond what the administrator or the cluster allows. Another attempt would fare the same."""


class ServiceStatus(Model):
    name: str
    """The service's name."""
    pod: str
    """Its pod."""
    pod_uid: str
    """The pod's UID. Addresses are reused, so its proxy checks this."""
    address: str | None = None
    """The pod's IP address."""
    node: str | None = None
    """The pod's node."""
    image_id: str | None = None
    """The image that runs, with its digest."""
    image_config: ImageConfig | None = None
    """How the image starts."""
    resources: Resources | None = None
    """The requests and limits of the task's container, as admitted."""
    shortage: str | None = None
    """The resource that its node had run short of, if that is why the pod was lost."""
    ended: str | None = None
    """Set once the task's container has ended in an undisturbed pod: `OOMKilled`, `DiskLimit` or `Exited`."""


class EvalSandboxStatus(Model):
    """Where the sandbox's pods are, or why they are not."""

    phase: SandboxPhase = SandboxPhase.PENDING
    """`Faulted` and `Refused` are final: a pod is never replaced."""
    reason: str | None = None
    """Why it is in this phase, as one word."""
    message: str | None = None
    """Why, as a sentence."""
    services: list[ServiceStatus] = []
    """The pods that exist."""
    gateway: str | None = None
    """The address of the egress gateway, where a service has `internet: Domains`."""
    policies: str | None = None
    """A hash of the NetworkPolicies over its pods when it became Ready. Any change to them is a fault."""
