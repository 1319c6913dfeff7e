"""The sandbox's life as the proxy sees it: held, released, started, sealed. Each call is performed here."""

from __future__ import annotations

from time import monotonic

from evalrun.sidecar import layout, loop, wire
from evalrun.sidecar.proxy import mounts, records
from evalrun.sidecar.proxy.events import EventLog
from evalrun.sidecar.wire import CallError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from evalrun.sidecar.proxy.call import Call
    from evalrun.sidecar.proxy.helper_link import HelperLink

# As Inspect allows under Docker: for a file, and for a command to end once its time is up.
_FILE_SECONDS = 600
OVERTIME_SECONDS = 10.0


class Sandbox:
    def __init__(self, helper: HelperLink, shared_folder: str) -> None:
        self.events = EventLog()
        self.hosts: dict[str, list[str]] = {}
        self._released = False
        self.on_start: Callable[[], None] = lambda: None
        self._helper = helper
        self._shared_folder = shared_folder
        self._changed = loop.Condition()
        self._starting = False
        self._start_outcome: int | CallError | None = None
        self._sealed: CallError | None = None
        self._performing: set[loop.Task] = set()

    @property
    def finished(self) -> bool:
        """No event will follow."""
        return self._sealed is not None and not self._performing

    def release(self) -> None:
        self._released = True
        self._changed.notify()

    def seal(self, why: str) -> None:
        if not self._sealed:
            self._sealed = CallError("interrupted", why)
            for task in self._performing:
                task.interrupt(self._sealed)
            self.events.changed.notify()

    async def perform(self, call: Call) -> int:
        if self._sealed:
            raise self._sealed
        task = loop.current_task()
        self._performing.add(task)
        try:
            match call.request["action"]:
                case "fill":
                    return await self._fill(call)
                case "start":
                    return await self._start(call)
                case "wait":
                    return await self._wait(call)
                case _:
                    return await self._operate(call)
        finally:
            self._performing.remove(task)
            self.events.changed.notify()

    async def _fill(self, call: Call) -> int:
        if self._starting:
            raise CallError("invalid", "A mount can't be filled once the sandbox has started")
        if call.input_error:
            raise call.input_error
        await mounts.unpack(call.input, f"{self._shared_folder}/{layout.mount_subpath(call.request['index'])}")
        return 0

    async def _start(self, call: Call) -> int:
        await self._changed.until(lambda: self._released)
        if not self._starting:
            self._starting = True
            self.hosts = {name.lower().rstrip("."): addresses for name, addresses in call.request["hosts"].items()}
            self.on_start()
            try:
                self._start_outcome = await self._helper.ask(call)
            except CallError as error:
                self._start_outcome = error
            self._changed.notify()
        await self._started()
        return 0

    async def _started(self) -> None:
        await self._changed.until(lambda: self._start_outcome is not None)
        if isinstance(self._start_outcome, CallError):
            raise self._start_outcome

    async def _wait(self, call: Call) -> int:
        try:
            await self._started()
        except CallError as error:
            raise CallError("not_healthy", str(error)) if error.kind == "exited" else error from None
        return await self._helper.ask(call)

    async def _operate(self, call: Call) -> int:
        await self._changed.until(lambda: self._start_outcome is not None)
        await self.events.room()
        request = call.request
        record = records.begin(call)
        pending = self.events.add(request["op"], {**record, "pending": True})
        outcome: int | CallError
        try:
            await self._started()
            if call.input_error:
                raise call.input_error
            outcome = await self._ask_in_time(call)
        except CallError as error:
            outcome = error
        records.complete(record, call, outcome)
        self.events.add(request["op"], record, supersedes=pending)
        if isinstance(outcome, CallError):
            raise outcome
        return outcome

    async def _ask_in_time(self, call: Call) -> int:
        """The helper ends a command that runs out of time. Only the proxy's own clock can say that it did."""
        seconds, began = call.request.get("timeout", _FILE_SECONDS), monotonic()
        if seconds is None:
            return await self._helper.ask(call)
        timeout = CallError("timeout", f"Command timed out after {seconds} seconds")
        with loop.Timeout(seconds + OVERTIME_SECONDS, timeout):
            code = await self._helper.ask(call)
        if code == wire.TIMED_OUT and monotonic() - began >= seconds:
            raise timeout
        return code
