"""Starts one process as Docker would, and carries its input and output."""

from __future__ import annotations

import _posixsubprocess
import _signal  # type: ignore[import-not-found]  # `signal` imports `enum`.
import errno
import os
import resource
import sys

from evalrun.sidecar import loop, wire
from evalrun.sidecar.helper import children
from evalrun.sidecar.system import Ignore

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable, Iterable
    from typing import Any, Protocol

    from evalrun.sidecar.helper.accounts import Account

    Limits = dict[int, tuple[int, int]]

    class Sink(Protocol):
        def write(self, stream: int, data: bytes) -> None: ...
        async def drain(self) -> None: ...


_DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_PIPE_SIZE = 64 * 1024
_MAX_PIPE_SIZE = 1024 * 1024
_KILL_AFTER_SECONDS = 5
_HELPER_BYTES = 16 << 20  # More than the helper ever holds.
_LINGER_SECONDS = 0.02  # For output that passes through a child, as in `exec > >(tee log)`.


class WorkingDirectoryError(Exception):
    """The directory can't be entered."""


class Inheritance:
    """The helper keeps more descriptors and a lower OOM score than its commands. Within `with`, it has theirs.

    A child that set these for itself would need a full fork, which takes longer than all the rest of a command.
    """

    def __init__(self) -> None:
        self._files = resource.getrlimit(resource.RLIMIT_NOFILE)
        self._score: tuple[int, bytes] | None = None
        self._commands_score = b"1000"
        with Ignore(OSError):
            fd = os.open("/proc/self/oom_score_adj", os.O_RDWR)
            self._score = fd, os.read(fd, 16)
        self.__exit__()

    def fit(self, memory_limit: int) -> None:
        """Puts commands just ahead of the helper for the OOM killer. More would undo what a reservation buys them."""
        if self._score:
            self._commands_score = b"%d" % min(1000, int(self._score[1]) + 1 + 1000 * _HELPER_BYTES // memory_limit)

    def __enter__(self) -> None:
        self._set(self._files[0], self._commands_score)

    def __exit__(self, *_: object) -> None:
        self._set(self._files[1], None)

    def _set(self, files: int, score: bytes | None) -> None:
        resource.setrlimit(resource.RLIMIT_NOFILE, (files, self._files[1]))
        if self._score:
            with Ignore(OSError):
                os.write(self._score[0], score or self._score[1])


inheritance = Inheritance()


class Process:
    """Leads its own session. Its standard streams are pipes that belong to its user, so `/dev/stdout` opens."""

    def __init__(
        self, argv: list[str], account: Account, env: dict[str, str], cwd: str, limits: Limits, sink: Sink
    ) -> None:
        pipes: list[tuple[int, int]] = []
        try:
            cwd_for_user = _enter(cwd)
            with account:
                pipes.extend(os.pipe() for _ in range(4))
            with inheritance, account:
                self.pid = _spawn(argv, env, cwd_for_user, limits, pipes)
        except BaseException:
            _close(fd for pipe in pipes for fd in pipe)
            raise
        finally:
            os.chdir("/")
        (stdin, self._stdin), (stdout, stdout_writer), (stderr, stderr_writer), (report, report_writer) = pipes
        _close((stdin, stdout_writer, stderr_writer, report_writer))
        failure = os.read(report, 256)
        os.close(report)
        if failure:
            _close((self._stdin, stdout, stderr))
            raise _start_error(failure, argv[0], cwd)

        self._timed_out = False
        self._changed = loop.Condition()
        self._feeder: loop.Task | None = None
        self._sink: Sink | None = sink
        self._outputs = {0: stdout, 1: stderr}
        self.status: int | None = None
        children.watch(self.pid, self._exited)
        for stream, fd in self._outputs.items():
            os.set_blocking(fd, False)
            loop.Task(self._pump(stream, fd))

    def feed(self, read: Callable[[], Awaitable[bytes]]) -> None:
        """Standard input is what `read` gives, until that is empty. Without this call it stays open."""
        self._feeder = loop.Task(self._feed(read))

    async def end_after(self, seconds: float) -> None:
        """As `timeout --kill-after`, which Inspect uses under Docker: a job that has left the group lives on."""
        for patience, number in ((seconds, _signal.SIGTERM), (_KILL_AFTER_SECONDS, _signal.SIGKILL)):
            with loop.Timeout(patience):
                await self._changed.until(lambda: self.status is not None)
                return
            self._timed_out = True
            children.send(-self.pid, number)
            children.send(-self.pid, _signal.SIGCONT)

    def kill(self) -> None:
        if self.status is None:
            children.send(-self.pid, _signal.SIGKILL)

    async def wait(self) -> int:
        """The exit code as a shell gives it. If the wait is interrupted, the process goes on unheard."""
        try:
            await self._changed.until(lambda: self.status is not None)
            if self._outputs:
                with loop.Timeout(_LINGER_SECONDS):
                    await self._changed.until(lambda: not self._outputs)
        finally:
            self._detach()
        assert self.status is not None
        return wire.TIMED_OUT if self._timed_out else self.status if self.status >= 0 else 128 - self.status

    def _exited(self, status: int) -> None:
        self.status = status
        self._changed.notify()

    def _detach(self) -> None:
        """Takes what has been written. What background children write later is read and dropped."""
        if self._feeder:
            self._feeder.cancel()
        else:
            os.close(self._stdin)
        for stream, fd in self._outputs.items():
            with Ignore(BlockingIOError):
                for _ in range(_MAX_PIPE_SIZE // _PIPE_SIZE):
                    if not self._forward(stream, fd):
                        break
        self._sink = None

    async def _feed(self, read: Callable[[], Awaitable[bytes]]) -> None:
        try:
            os.set_blocking(self._stdin, False)
            while data := memoryview(await read()):
                while data:
                    try:
                        data = data[os.write(self._stdin, data) :]
                    except BlockingIOError:
                        await loop.writable(self._stdin)
        except BrokenPipeError:
            pass
        finally:
            os.close(self._stdin)

    async def _pump(self, stream: int, fd: int) -> None:
        while True:
            await loop.readable(fd)
            if self._sink:
                await self._sink.drain()
            with Ignore(BlockingIOError):
                if not self._forward(stream, fd):
                    break
        os.close(self._outputs.pop(stream))
        self._changed.notify()

    def _forward(self, stream: int, fd: int) -> bool:
        data = os.read(fd, _PIPE_SIZE)
        if data and self._sink:
            self._sink.write(stream, data)
        return bool(data)


def _enter(cwd: str) -> str | None:
    """Like runc, tries as root first. Returns the directory if it is left for the user to enter."""
    try:
        os.chdir(cwd)
    except PermissionError:
        return cwd
    except OSError as error:
        raise WorkingDirectoryError(f'chdir to cwd ("{cwd}") failed: {error.strerror}') from error
    return None


def _spawn(argv: list[str], env: dict[str, str], cwd: str | None, limits: Limits, pipes: list[tuple[int, int]]) -> int:
    """Calls the C core of `subprocess`, which uses vfork unless there are limits to set."""
    if not argv:
        raise ValueError("the command is empty")
    folders = [""] if "/" in argv[0] else env.get("PATH", _DEFAULT_PATH).split(":")
    candidates = [os.fsencode(os.path.join(folder, argv[0])) for folder in folders]
    variables = [os.fsencode(f"{name}={value}") for name, value in env.items()]

    def set_limits() -> None:
        for kind, limit in limits.items():
            resource.setrlimit(kind, limit)

    stdin, stdout, stderr, report = pipes
    arguments: list[Any] = [argv, candidates, False, (), cwd, variables]  # Every other descriptor is close-on-exec.
    arguments += [stdin[0], -1, -1, stdout[1], -1, stderr[1], *report]
    arguments += [True, True, -1]  # Restore signals, start a session, no other process group.
    arguments += [None, None, None, -1, set_limits if limits else None]  # No change of ids or umask.
    if sys.version_info < (3, 14):
        arguments.append(True)  # Allow vfork.
    return _posixsubprocess.fork_exec(*arguments)


def _start_error(report: bytes, program: str, cwd: str) -> Exception:
    _, number, stage = report.split(b":", 2)
    code = int(number, 16) or errno.EINVAL
    if stage.startswith(b"noexec"):
        return WorkingDirectoryError(f'chdir to cwd ("{cwd}") failed: {os.strerror(code)}')
    if code == errno.EACCES and "/" not in program:  # PATH often has folders that this user can't enter.
        code = errno.ENOENT
    return OSError(code, os.strerror(code))


def _close(fds: Iterable[int]) -> None:
    for fd in fds:
        os.close(fd)
