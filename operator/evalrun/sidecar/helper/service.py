"""The entrypoint's life, with Compose's meaning of `init`, `restart` and `healthcheck`."""

from __future__ import annotations

from time import monotonic

from evalrun.sidecar import loop
from evalrun.sidecar.helper import children
from evalrun.sidecar.helper.container import Container, explain_start_failure
from evalrun.sidecar.helper.process import Process, WorkingDirectoryError
from evalrun.sidecar.system import Ignore, write_all
from evalrun.sidecar.wire import CallError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from evalrun.sidecar.wire import Message

_TAIL_BYTES = 2000
_STOP_SIGNAL_DELAY = 0.5
"""The kubelet stops a pod with such a signal too. The proxy must say so first, or the agent would be blamed."""
# Docker's backoff between restarts.
_FIRST_PAUSE, _LONGEST_PAUSE, _STEADY_SECONDS = 0.1, 60.0, 10.0


class Tail:
    """The end of a process's output, for messages."""

    def __init__(self) -> None:
        self._data = b""

    def write(self, stream: int, data: bytes) -> None:
        self._data = (self._data + data[-_TAIL_BYTES:])[-_TAIL_BYTES:]

    async def drain(self) -> None:
        pass

    def after(self, sentence: str) -> str:
        output = self._data.decode(errors="replace").strip()
        return f"{sentence}. Its last output:\n{output}" if output else sentence


class LoggedTail(Tail):
    def write(self, stream: int, data: bytes) -> None:
        super().write(stream, data)
        with Ignore(OSError):
            write_all(stream + 1, data)


class Service:
    def __init__(self, start: Message) -> None:
        self._start = start
        self._tail = LoggedTail()
        self._changed = loop.Condition()
        self._healthy = False
        self._unhealthy: str | None = None
        self._code: int | None = None  # Set once the entrypoint won't run again.
        self._ended: str | None = None
        self._entrypoint: Process | None = None
        try:
            self.container = Container(start)
            self.container.account(None)
        except (OSError, ValueError, CallError) as error:
            raise CallError("exited", f"The service could not start: {error}") from error
        if start["argv"]:
            loop.Task(self._supervise())
        elif start["health_check"]:
            loop.Task(self._check_health(start["health_check"]))

    def check_running(self) -> None:
        if self._ended:
            raise CallError("exited", self._ended)

    async def forward(self, number: int) -> None:
        """Passes on a signal that was sent to PID 1, which under Docker is the entrypoint or its init."""
        if number in children.STOP_SIGNALS:
            await loop.sleep(_STOP_SIGNAL_DELAY)
        process = self._entrypoint
        if process and process.status is None and (self._start["init"] or children.expects(process.pid, number)):
            children.send(process.pid, number)

    async def wait_healthy(self) -> None:
        if not self._start["health_check"]:
            raise CallError("not_healthy", "The service has no health check")
        await self._changed.until(lambda: self._healthy or self._unhealthy or self._ended)
        if cause := self._ended or self._unhealthy:
            raise CallError("not_healthy", cause)

    async def wait_completed(self) -> None:
        if not self._start["argv"] or self._start["restart"] in ("always", "unless-stopped"):
            raise CallError("not_healthy", "The service never completes: it has no command, or always restarts")
        await self._changed.until(lambda: self._code is not None)
        if self._code:
            raise CallError("not_healthy", self._ended or self._exit_message(self._code))

    async def _supervise(self) -> None:
        restarts, pause = 0, _FIRST_PAUSE
        while True:
            began = monotonic()
            try:
                process = self._entrypoint = self.container.spawn(self._start["argv"], self._tail)
            except (OSError, WorkingDirectoryError) as error:
                code, cause = explain_start_failure(self._start["argv"], error)
                return self._finish(code, f"The service could not start (code {code}): {cause}")
            except (ValueError, CallError) as error:
                return self._finish(126, f"The service could not start: {error}")
            code = await self._attend(process)
            # Without an init, Docker's entrypoint is PID 1, and nothing in the container could have killed it.
            spared = process.status != code and not self._start["init"]
            if not spared:
                children.kill_all()
            if not self._restarts_after(code, restarts):
                return self._finish(code, None if spared else self._exit_message(code))
            if monotonic() - began >= _STEADY_SECONDS:
                pause = _FIRST_PAUSE
            await loop.sleep(pause)
            restarts, pause = restarts + 1, min(2 * pause, _LONGEST_PAUSE)

    async def _attend(self, process: Process) -> int:
        if not self._start["keep_stdin_open"]:
            process.feed(_no_input)
        if not self._start["health_check"]:
            return await process.wait()
        checker = loop.Task(self._check_health(self._start["health_check"]))
        code = await process.wait()
        checker.cancel()
        self._healthy = False
        return code

    def _restarts_after(self, code: int, restarts: int) -> bool:
        policy, _, most = self._start["restart"].partition(":")
        if policy == "on-failure":
            return code != 0 and not 0 < int(most or 0) <= restarts
        return policy in ("always", "unless-stopped")

    def _finish(self, code: int, ended: str | None) -> None:
        self._code, self._ended, self._unhealthy = code, ended, self._exit_message(code)
        self._changed.notify()

    def _exit_message(self, code: int) -> str:
        return self._tail.after(f"The service exited with code {code}")

    async def _check_health(self, check: Message) -> None:
        began, failures, starting = monotonic(), 0, True
        self._unhealthy = None

        def excused() -> bool:
            return starting and monotonic() - began < check["start_period"]

        while True:
            await loop.sleep(check["start_interval"] if excused() else check["interval"])
            counts = not excused()
            if (problem := await self._probe(check)) is None:
                failures, starting, self._healthy, self._unhealthy = 0, False, True, None
            elif counts and (failures := failures + 1) >= check["retries"]:
                self._healthy, self._unhealthy = False, self._tail.after(f"{problem}\nThe service is unhealthy")
            self._changed.notify()

    async def _probe(self, check: Message) -> str | None:
        tail = Tail()
        try:
            process = self.container.spawn(check["test"], tail)
        except (OSError, ValueError, WorkingDirectoryError, CallError) as error:
            return f"The health check could not start: {error}"
        process.feed(_no_input)
        try:
            with loop.Timeout(check["timeout"]):
                code = await process.wait()
                return tail.after(f"The health check exited with code {code}") if code else None
        finally:
            process.kill()
        return tail.after(f"The health check took more than {check['timeout']} s")


async def _no_input() -> bytes:
    return b""
