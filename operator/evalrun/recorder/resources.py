"""What a sandbox used, whether it reached a limit, and what is reserved for a sample that a node has let down. Pure."""

from collections import Counter
from collections.abc import Mapping

from evalrun.api.control import Problem
from evalrun.api.core import Resources
from evalrun.api.sandbox import DISK, MEMORY, EvalSandboxSpec, ServiceStatus
from evalrun.api.wire import Json
from evalrun.sidecar.feed import Usage

Shortages = dict[str, dict[str, int]]
"""By service, the resources that its node ran short of, each with the node's size in bytes."""

SMALL_NODE = 8 << 30
"""Stands in for the size of a node that was never heard from."""

_LIMIT_NAMES = {MEMORY: "MemoryLimit", DISK: "DiskLimit"}
_ENDINGS = {"OOMKilled": MEMORY, "DiskLimit": DISK}


def killed_for_memory(service: str) -> Problem:
    message = f"service {service} lost a process for memory, and nothing shows that it had reached its own limit"
    return Problem(reason="MemoryShortage", message=f"{message}; the next attempt has its memory reserved")


def has_memory_reserved(shortages: Shortages) -> bool:
    """From then on a kill whose cause is in doubt is scored, so an agent can gain one attempt at most."""
    return any(MEMORY in each for each in shortages.values())


def with_reservations(spec: EvalSandboxSpec, shortages: Shortages) -> EvalSandboxSpec:
    """A sandbox may take half of a node. Much of the rest is spoken for, and it must still be scheduled."""
    if not shortages:
        return spec
    takers = Counter(name for each in shortages.values() for name in each)
    spec = spec.model_copy(deep=True)
    for service in spec.services:
        if sizes := shortages.get(service.name):
            service.reserve = {name: f"{size // (2 * takers[name]) >> 20}Mi" for name, size in sizes.items()}
    return spec


def limit_reached(
    spec: EvalSandboxSpec, of_run: Resources, statuses: list[ServiceStatus], usage: Mapping[str, Usage]
) -> str | None:
    """As `status.killed` names it."""
    for service, status in zip(spec.services, statuses, strict=True):
        name = MEMORY if _usage_of(status, usage).limit_kills else _ENDINGS.get(status.ended or "")
        if name:
            declared = name in service.resources.limits or name in of_run.limits
            return "Default" * (not declared) + _LIMIT_NAMES[name]
    return None


def describe(status: ServiceStatus, usage: Mapping[str, Usage]) -> Json:
    """For the sample's metadata. A figure that couldn't be had is left out."""
    used = _usage_of(status, usage)
    figures = {
        **(status.resources.dump() if status.resources else {}),
        "peakMemoryBytes": used.peak_memory,
        "cpuSeconds": used.cpu_microseconds and used.cpu_microseconds / 1e6,
        "cpuWaitSeconds": used.wait_microseconds and used.wait_microseconds / 1e6,
        "memoryKills": used.limit_kills + used.other_kills or None,
        "ended": status.ended,
    }
    return {name: value for name, value in figures.items() if value is not None}


def _usage_of(status: ServiceStatus, usage: Mapping[str, Usage]) -> Usage:
    return usage.get(status.name, Usage(running=False))
