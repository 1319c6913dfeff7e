"""Small needs of several programs, which the standard library meets only in modules that are slow to import."""

from __future__ import annotations

import os


class Ignore:
    """`contextlib.suppress`."""

    def __init__(self, *kinds: type[Exception]) -> None:
        self._kinds = kinds

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        return isinstance(error, self._kinds)


def write_all(fd: int, data: bytes) -> None:
    view = memoryview(data)
    while view:
        view = view[os.write(fd, view) :]


def kernel_file(path: str) -> bytes:
    """Empty if it is gone or is not ours to read."""
    with Ignore(OSError), open(path, "rb", buffering=0) as file:
        return file.readall()
    return b""


def proc_file(pid: int | str, name: str) -> bytes:
    return kernel_file(f"/proc/{pid}/{name}")


def numbered(folder: str) -> list[int]:
    """The processes in /proc, or the threads in a process's `task`."""
    with Ignore(OSError):
        return [int(name) for name in os.listdir(folder) if name.isdigit()]
    return []


def process_table() -> dict[int, tuple[int, int]]:
    """Each process's parent and session."""
    table = {}
    for pid in numbered("/proc"):
        if fields := proc_file(pid, "stat").rpartition(b")")[2].split(maxsplit=4):
            table[pid] = int(fields[1]), int(fields[3])
    return table


def environment_of(pid: int | str) -> dict[str, str]:
    """The variables that a process was started with."""
    pairs = (entry.partition("=") for entry in os.fsdecode(proc_file(pid, "environ")).split("\0") if entry)
    return {name: value for name, _, value in pairs}
