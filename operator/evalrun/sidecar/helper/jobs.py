"""The helper's side of an operation: a command, or a file to read or write."""

from __future__ import annotations

import errno
import os
import stat

from evalrun.sidecar import loop, wire
from evalrun.sidecar.helper.container import Container, explain_start_failure
from evalrun.sidecar.helper.process import WorkingDirectoryError
from evalrun.sidecar.system import Ignore, write_all

TYPE_CHECKING = False
if TYPE_CHECKING:
    from evalrun.sidecar.channel import Channel

_NEVER_BLOCK = os.O_NONBLOCK | os.O_NOCTTY  # The path may be a FIFO or a terminal.


class Job:
    """One request's streams. Input is asked for a chunk ahead, so a command that doesn't read it holds up no other."""

    def __init__(self, channel: Channel, request: wire.Message, first_input: bytes) -> None:
        self.request = request
        self.task = loop.current_task()
        self._channel = channel
        self._unread: int = request["size"]
        self._input = first_input
        self._arrived = loop.Condition()

    def supply(self, data: bytes) -> None:
        self._input = data
        self._arrived.notify()

    async def read(self) -> bytes:
        await self._arrived.until(lambda: self._input or not self._unread)
        data, self._input = self._input, b""
        self._unread -= len(data)
        if self._unread:
            self._channel.send({"type": "more", "id": self.request["id"]})
        return data

    def write(self, stream: int, data: bytes) -> None:
        self._channel.send({"type": "output", "id": self.request["id"], "stream": stream}, data)

    async def drain(self) -> None:
        await self._channel.drain()


async def run_command(container: Container, job: Job) -> int:
    request = job.request
    try:
        process = container.spawn(request["cmd"], job, request["user"], request["env"], request["cwd"])
    except PermissionError:
        raise
    except (OSError, WorkingDirectoryError) as error:
        code, message = explain_start_failure(request["cmd"], error)
        job.write(1, f"{message[:4096]}\n".encode(errors="replace"))
        return code
    process.feed(job.read)
    if request["timeout"]:
        loop.Task(process.end_after(request["timeout"]))
    return await process.wait()


async def read_file(container: Container, job: Job) -> int:
    with container.account(job.request["user"]):
        fd = os.open(container.path(job.request["file"]), os.O_RDONLY | _NEVER_BLOCK)
    try:
        status = os.fstat(fd)
        if stat.S_ISDIR(status.st_mode):
            raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
        if not stat.S_ISREG(status.st_mode):
            raise OSError(errno.EINVAL, "Not a regular file")
        if status.st_size > job.request["limit"]:
            raise wire.CallError("output_limit", f"The file is over the limit of {job.request['limit']} bytes")
        while data := os.read(fd, wire.CHUNK):
            job.write(0, data)
            await loop.sleep(0)
            await job.drain()
    finally:
        os.close(fd)
    return 0


async def write_file(container: Container, job: Job) -> int:
    path = container.path(job.request["file"])
    with container.account(job.request["user"]):
        with Ignore(FileExistsError):  # If it is not a folder, opening says so.
            os.makedirs(os.path.dirname(path.rstrip("/")) or "/")
        fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | _NEVER_BLOCK, 0o666)
    try:
        while data := await job.read():
            write_all(fd, data)
    finally:
        os.close(fd)
    return 0
