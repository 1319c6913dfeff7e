"""Kills the largest process just before the memory limit is reached, as the kernel does at it under Docker.

On cgroup v2, Kubernetes has the kernel kill every process of the container, and a pod can't change that.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` imports `enum`.
import os

from evalrun.sidecar import loop
from evalrun.sidecar.helper import children
from evalrun.sidecar.system import numbered, proc_file

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from evalrun.sidecar.helper.cgroup import Cgroup

_FASTEST_GROWTH = 8 << 30  # Bytes a second.
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.001, 1.0
_RELEASE_SECONDS = 0.25
_LEAST_MARGIN, _MOST_MARGIN = 16 << 20, 256 << 20


def threshold(limit: int) -> int:
    """The margin is what a process can take before the helper has had its turn."""
    return limit - min(max(limit // 16, _LEAST_MARGIN), _MOST_MARGIN, limit // 4)


async def guard(cgroup: Cgroup, limit: int, on_kill: Callable[[], None]) -> None:
    most = allowed = threshold(limit)
    while True:
        if (held := cgroup.held()) > allowed and (victim := _largest()):
            children.send(victim, _signal.SIGKILL)
            on_kill()
            with loop.Timeout(_RELEASE_SECONDS):
                while cgroup.held() > most:
                    await loop.sleep(_SHORTEST_PAUSE)
            # What is left may be files in memory, which no kill frees. Then the next waits for further growth.
            held = cgroup.held()
            allowed = (held + limit) // 2 if held > most else most
        elif held <= most:
            allowed = most
        await loop.sleep(min(max((allowed - held) / _FASTEST_GROWTH, _SHORTEST_PAUSE), _LONGEST_PAUSE))


def _largest() -> int | None:
    return max(set(numbered("/proc")) - {os.getpid()}, key=_resident, default=None)


def _resident(pid: int) -> int:
    fields = proc_file(pid, "statm").split()
    return int(fields[1]) if fields else 0
