"""What goes into a translation and what comes out. Fields that may hold a secret are left out of `repr`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from evalrun.api.run import Sandbox
from evalrun.api.sandbox import EvalSandboxSpec

Condition = Literal["started", "healthy", "completed"]


@dataclass(frozen=True)
class Settings:
    sandbox: Sandbox
    default_image: str
    """For a task with no config, unless `sandbox.image` is set."""
    env: Mapping[str, str] = field(repr=False)
    """The worker's variables, already cut down to `sandbox.composeEnv`."""
    root: Path | None = None
    """Where the run's source was unpacked. Tasks may use all of it, so it must hold nothing of the worker's."""


@dataclass(frozen=True)
class Launch:
    """How one service starts. It goes from the worker to the proxy, never into the cluster."""

    entrypoint: list[str] | None = field(repr=False)
    """None leaves the image's."""
    command: list[str] | None = field(repr=False)
    """None leaves the image's."""
    user: str | None = field(repr=False)
    env: dict[str, str] = field(repr=False)
    cwd: str | None = field(repr=False)
    init: bool
    restart: str
    """`no`, `always`, `unless-stopped`, `on-failure` or `on-failure:N`."""
    health_check: dict[str, Any] | None = field(repr=False)
    """The HealthCheck fields that the file sets, to go over the image's. An empty `test` disables the check."""
    ulimits: dict[str, tuple[int, int]]
    """Soft and hard limits by Docker's names, such as `nofile`. -1 is unlimited."""
    group_add: list[str]
    keep_stdin_open: bool
    depends_on: dict[str, Condition]
    binds: dict[int, Path]
    """The source on the worker of each `folder` and `file` mount, by its index in `Service.mounts`."""
    peers: dict[str, list[str]]
    """The services that answer to each lower-case DNS name, among those that share a network with this one."""
    hostname: str | None
    """As written. The pod's own is cut to a DNS label."""
    extra_hosts: dict[str, list[str]]
    """Addresses by lower-case name. A name with none, as for `host-gateway`, must not resolve."""


@dataclass(frozen=True)
class Build:
    context: Path
    dockerfile: Path | None
    """None when the Dockerfile is `inline`."""
    inline: str | None
    args: dict[str, str] = field(repr=False)
    target: str | None
    platform: str | None
    options: list[str]
    """Flags that change how the image is built and not what it is named, such as `--no-cache`."""


@dataclass(frozen=True)
class ImageNeed:
    service: str
    declared: str | None
    """The service's `image`, as the task wrote it."""
    image: str
    """What the pod runs."""
    build: Build | None
    """How to build `image`. None when it is pulled, or mapped to one that is."""


@dataclass(frozen=True)
class Plan:
    """One sandbox, with the default service first. Samples share plans, so never change one."""

    spec: EvalSandboxSpec
    launches: dict[str, Launch]
    images: list[ImageNeed]
    notes: list[str] = field(default_factory=list)
    """Where this sandbox differs from what Docker would start, and variables that read as empty."""
