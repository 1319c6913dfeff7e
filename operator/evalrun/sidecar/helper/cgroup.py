"""What the kernel has counted for the container, on cgroup v1 or v2. A figure that it doesn't keep is None."""

from __future__ import annotations

import os

from evalrun.sidecar.system import kernel_file


class V1:
    def __init__(self, memory: str, cpu: str) -> None:
        self._memory, self._cpu = memory, cpu
        self.limit = _number(f"{memory}/memory.limit_in_bytes")
        self.kills_all = False

    def held(self) -> int:
        """The memory that the kernel can't take back."""
        stat = _fields(f"{self._memory}/memory.stat")
        cache = stat.get(b"total_active_file", 0) + stat.get(b"total_inactive_file", 0)
        return (_number(f"{self._memory}/memory.usage_in_bytes") or 0) - cache

    def peak(self) -> int | None:
        return _number(f"{self._memory}/memory.max_usage_in_bytes")

    def kills(self) -> int:
        """For memory, whether the container's or the node's had run out."""
        return _fields(f"{self._memory}/memory.oom_control").get(b"oom_kill", 0)

    def limit_hits(self) -> int:
        # Where swap is accounted, its counter is the one that refuses.
        return sum(_number(f"{self._memory}/{counter}.failcnt") or 0 for counter in ("memory", "memory.memsw"))

    def cpu_microseconds(self) -> int | None:
        nanoseconds = _number(f"{self._cpu}/cpuacct.usage")
        return nanoseconds and nanoseconds // 1000

    def wait_microseconds(self) -> int | None:
        return None


class V2:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self.limit = _number(f"{folder}/memory.max")
        self.kills_all = _number(f"{folder}/memory.oom.group") == 1

    def held(self) -> int:
        stat = _fields(f"{self._folder}/memory.stat")
        cache = sum(stat.get(name, 0) for name in (b"active_file", b"inactive_file", b"slab_reclaimable"))
        return (_number(f"{self._folder}/memory.current") or 0) - cache

    def peak(self) -> int | None:
        return _number(f"{self._folder}/memory.peak") or _number(f"{self._folder}/memory.current")  # Before Linux 5.19.

    def kills(self) -> int:
        return _fields(f"{self._folder}/memory.events").get(b"oom_kill", 0)

    def limit_hits(self) -> int:
        return _fields(f"{self._folder}/memory.events").get(b"oom", 0)

    def cpu_microseconds(self) -> int | None:
        return _fields(f"{self._folder}/cpu.stat").get(b"usage_usec")

    def wait_microseconds(self) -> int | None:
        total = kernel_file(f"{self._folder}/cpu.pressure").partition(b"\n")[0].rpartition(b"total=")[2]
        return int(total) if total.isdigit() else None


Cgroup = V1 | V2


def find(root: str = "/sys/fs/cgroup", membership: str = "/proc/self/cgroup") -> Cgroup:
    entries = (line.split(":", 2) for line in os.fsdecode(kernel_file(membership)).splitlines())
    paths = {controller: path for _, controllers, path in entries for controller in controllers.split(",")}

    def folder(controller: str) -> str:
        # A privileged container sees the node's whole tree, and any other only its own part.
        whole = f"{root}/{controller}{paths.get(controller, '')}"
        return whole if os.path.isdir(whole) else f"{root}/{controller}"

    return V1(folder("memory"), folder("cpuacct")) if "memory" in paths else V2(folder(""))


def _number(path: str) -> int | None:
    text = kernel_file(path).strip()
    return int(text) if text.isdigit() else None


def _fields(path: str) -> dict[bytes, int]:
    pairs = (line.partition(b" ") for line in kernel_file(path).splitlines())
    return {name: int(value) for name, _, value in pairs if value.isdigit()}
