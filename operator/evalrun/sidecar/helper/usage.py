"""What the container has used, and whose memory had run out when a process of it was killed."""

from __future__ import annotations

from evalrun.sidecar.system import numbered, proc_file

TYPE_CHECKING = False
if TYPE_CHECKING:
    from evalrun.sidecar.helper.cgroup import Cgroup


class Meter:
    def __init__(self, cgroup: Cgroup) -> None:
        self._cgroup = cgroup
        self._peak = 0
        self._kernel_kills = self._limit_kills = self._other_kills = 0
        self._hits = 0, 0
        """At the last two readings, since one may fall between a hit and its kill."""
        self._has_pressure = cgroup.wait_microseconds() is not None
        self._waited = 0
        self._waits: dict[int, int] = {}  # In nanoseconds, by thread.

    def read(self) -> dict[str, int | None]:
        cgroup = self._cgroup
        kills, hits = cgroup.kills(), cgroup.limit_hits()
        if hits > self._hits[0]:
            self._limit_kills += kills - self._kernel_kills
        else:
            self._other_kills += kills - self._kernel_kills
        self._kernel_kills, self._hits = kills, (self._hits[1], hits)
        self._peak = max(self._peak, cgroup.peak() or 0)
        return {
            "peak_memory": self._peak or None,
            "cpu_microseconds": cgroup.cpu_microseconds(),
            "wait_microseconds": cgroup.wait_microseconds() if self._has_pressure else self._sum_waits(),
            "limit_kills": self._limit_kills,
            "other_kills": self._other_kills,
        }

    def count_limit_kill(self) -> None:
        self._limit_kills += 1

    def count_wait(self, thread: int) -> None:
        """Without pressure figures, each thread's own are added up. Those of a child are last read as it is reaped."""
        if not self._has_pressure and (fields := proc_file(thread, "schedstat").split()):
            self._waited += max(0, int(fields[1]) - self._waits.get(thread, 0))
            self._waits[thread] = int(fields[1])

    def _sum_waits(self) -> int | None:
        threads = [thread for pid in numbered("/proc") for thread in numbered(f"/proc/{pid}/task")]
        for thread in threads:
            self.count_wait(thread)
        self._waits = {thread: self._waits[thread] for thread in threads if thread in self._waits}
        return self._waited // 1000 if self._waits else None
