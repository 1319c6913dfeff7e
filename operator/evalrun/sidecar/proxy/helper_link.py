"""The proxy's end of its one connection to the helper. Whatever arrives on it may come from the agent."""

from __future__ import annotations

from evalrun.sidecar import loop, wire
from evalrun.sidecar.channel import Channel, unix_channel
from evalrun.sidecar.wire import CallError, FrameError

TYPE_CHECKING = False
if TYPE_CHECKING:
    import _socket
    from collections.abc import Awaitable

    from evalrun.sidecar.proxy.call import Call

# Long, because the helper shares its CPU and memory limits with whatever the agent runs.
PATIENCE_SECONDS = 30.0
_MAX_FRAME = wire.CHUNK + 1024
# It can't claim a timeout, or any error that would earn a retry.
_HELPER_ERRORS = ("exited", "invalid", "not_healthy", "output_limit", "unknown_user")


class _Job:
    def __init__(self, call: Call) -> None:
        self.call = call
        self.task = loop.current_task()
        self.outcome: int | CallError | None = None
        self.wants_input = False
        self.overflowed = False
        self.changed = loop.Condition()

    def take_output(self, stream: int, data: bytes) -> None:
        if self.overflowed:
            return
        request, spool = self.call.request, self.call.outputs[stream]
        try:
            # A command goes on, and the end of its output is kept. Part of a file is of no use.
            if request["action"] != "exec" and spool.size + len(data) > (limit := request.get("limit", 0)):
                raise CallError("output_limit", f"The output is over the limit of {limit} bytes")
            spool.append(data)
        except CallError as error:
            self.overflowed = True
            self.task.interrupt(error)

    def finish(self, outcome: int | CallError) -> None:
        self.outcome = outcome
        self.changed.notify()


class HelperLink:
    def __init__(self, connecting: Awaitable[_socket.socket]) -> None:
        self._channel: Channel | None = None
        self._jobs: dict[int, _Job] = {}
        self._failure: CallError | None = None
        self._changed = loop.Condition()
        self._silent_seconds = 0.0
        self._pings = self._pongs = self._measuring = 0
        self._asked = False  # A spare sandbox is left in peace.
        self.usage: dict[str, int] = {}
        """As the helper last gave it."""
        self._reader = loop.Task(self._read(connecting))
        loop.Task(self._watch())

    async def ask(self, call: Call) -> int:
        """Returns the exit code. If the caller is interrupted, a command goes on, as under Docker."""
        number = call.request["id"]
        job = self._jobs[number] = _Job(call)
        self._asked = True
        try:
            await self._changed.until(lambda: self._channel or self._failure)
            if self._failure:
                raise self._failure
            assert self._channel
            return await self._run(self._channel, job)
        finally:
            del self._jobs[number]

    async def measure(self) -> bool:
        """Brings `usage` up to date. False if the helper is gone."""
        self._measuring += 1
        try:
            await self._changed.until(lambda: self._channel or self._failure)
            number = self._ping()
            await self._changed.until(lambda: self._pongs >= number or self._failure)
        finally:
            self._measuring -= 1
        return not self._failure

    async def killed_by_node(self) -> None:
        await self._changed.until(lambda: self.usage.get("other_kills"))

    def dismiss(self) -> None:
        if self._channel:
            self._channel.send({"type": "exit"})

    async def _run(self, channel: Channel, job: _Job) -> int:
        request = job.call.request
        channel.send({**request, "type": "request", "options": None}, first := job.call.input.read(0))
        sent = len(first)
        try:
            while job.outcome is None:
                await job.changed.until(lambda: job.outcome is not None or job.wants_input)
                if job.wants_input:
                    await channel.drain()
                    job.wants_input = False
                    if data := job.call.input.read(sent):
                        channel.send({"type": "input", "id": request["id"]}, data)
                        sent += len(data)
        except CallError:
            channel.send({"type": "cancel", "id": request["id"]})
            raise
        if isinstance(job.outcome, CallError):
            raise job.outcome
        return job.outcome

    async def _read(self, connecting: Awaitable[_socket.socket]) -> None:
        try:
            self._channel = unix_channel(await connecting, _MAX_FRAME)
            self._changed.notify()
            while True:
                self._handle(*await self._channel.receive())
        except CallError as error:
            self._failure = error
        except OSError:
            self._failure = CallError("helper", "The sandbox's container has stopped")
        except FrameError as error:
            self._failure = CallError("helper", f"The sandbox's helper broke the protocol: {error}")
        if self._channel:
            self._channel.close()
        for job in self._jobs.values():
            if job.outcome is None:
                job.finish(self._failure)
        self._changed.notify()

    def _handle(self, message: wire.Message, body: bytes) -> None:
        self._silent_seconds = 0
        kind, number = message.get("type"), message.get("id")
        if kind not in ("pong", "output", "more", "result") or not isinstance(number, int):
            raise FrameError("an unknown message")
        if kind == "pong":
            self._pongs, self.usage = number, _checked_usage(message.get("usage"))
            self._changed.notify()
            return
        job = self._jobs.get(number)
        if job is None or job.outcome is not None:
            return  # Late, for a job that has been given up.
        if kind == "output":
            job.take_output(_checked_number(message.get("stream"), 0, 1), body)
        elif kind == "more":
            job.wants_input = True
            job.changed.notify()
        elif "error" in message:
            job.finish(_checked_error(message["error"]))
        else:
            job.finish(_checked_number(message.get("code"), 0, 255))

    async def _watch(self) -> None:
        """Counts beats and not the clock, so that a pause of the whole pod is not held against the helper."""
        while self._silent_seconds < PATIENCE_SECONDS:
            await loop.sleep(wire.HEARTBEAT_SECONDS)
            if self._asked and self._pongs >= self._pings:
                self._ping()
            if self._jobs or self._measuring:
                self._silent_seconds += wire.HEARTBEAT_SECONDS
        if self._channel:
            self._reader.interrupt(CallError("helper", "The sandbox's helper has stopped answering"))
        else:  # Nothing of the agent's has run yet.
            self._reader.interrupt(CallError("lost", "The sandbox's container never started"))

    def _ping(self) -> int:
        if self._channel and not self._failure:
            self._pings += 1
            self._channel.send({"type": "ping", "id": self._pings})
        return self._pings


def _checked_usage(usage: object) -> dict[str, int]:
    if not isinstance(usage, dict):
        raise FrameError("malformed usage")
    return {name: _checked_number(usage[name], 0, 2**62) for name in wire.USAGE_FIELDS if usage.get(name) is not None}


def _checked_number(value: object, least: int, most: int) -> int:
    if type(value) is not int or not least <= value <= most:
        raise FrameError("a number out of range")
    return value


def _checked_error(error: object) -> CallError:
    if not isinstance(error, dict) or not isinstance(error.get("message"), str):
        raise FrameError("a malformed error")
    message = error["message"][: wire.MAX_MESSAGE].encode(errors="replace").decode()
    if error.get("type") in _HELPER_ERRORS:
        return CallError(error["type"], message)
    return CallError.of_errno(_checked_number(error.get("errno"), 1, 4095), message)
