"""The worker's side of `proxy.worker_desk`: calls that run once, whatever happens to the connection."""

import asyncio
import errno
import itertools
import logging
import ssl
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass, field

from evalrun.sidecar import wire
from evalrun.sidecar.link import Connection, Endpoint, Link, Message

Resolve = Callable[[str], Awaitable[list[str]]]

_SMALL_RESULT = 16 * 1024
_MAX_LOOKUPS = 32
_RESOLVE_SECONDS = 4
_numbers = itertools.count(1)  # For calls and connections. The proxy refuses one that doesn't rise.


@dataclass
class _Call:
    request: Message
    input: memoryview
    result: asyncio.Future[Message]
    output: list[bytes] = field(default_factory=list)


class Calls(Link):
    def __init__(self, endpoint: Endpoint, tls: ssl.SSLContext, attempt: str, resolve: Resolve | None) -> None:
        super().__init__(endpoint, tls)
        self._attempt = attempt
        self._resolve = resolve
        self._calls: dict[int, _Call] = {}
        self._forgettable: list[int] = []
        self._uploads: set[asyncio.Task[None]] = set()
        self._lookups: set[asyncio.Task[None]] = set()

    async def call(self, request: Message, data: bytes = b"") -> tuple[Message, bytes]:
        """The result and its output. If this is cancelled, the proxy stops waiting too."""
        if len(wire.encode(request)) > wire.MAX_REQUEST:
            raise OSError(errno.E2BIG, f"Arguments and variables are over the limit of {wire.MAX_REQUEST} bytes")
        self._open()
        number = next(_numbers)
        request = {**request, "type": "call", "id": number, "size": len(data)}
        call = self._calls[number] = _Call(request, memoryview(data), asyncio.get_running_loop().create_future())
        try:
            if self._connection:
                self._send_call(self._connection, call, None)
            return await call.result, b"".join(call.output)
        finally:
            del self._calls[number]
            self._forgettable.append(number)
            # Word of a small result rides on the next call or beat, which saves waking the proxy.
            if self._connection and (call.result.cancelled() or sum(map(len, call.output)) > _SMALL_RESULT):
                self._send_forgettable(self._connection)

    def _greeting(self) -> Message:
        return {
            "role": "worker",
            "attempt": self._attempt,
            "serial": next(_numbers),
            "resolves": self._resolve is not None,
            "calls": [(number, sum(map(len, call.output))) for number, call in self._calls.items()],
        }

    def _resume(self, connection: Connection, welcome: Message) -> None:
        self._send_forgettable(connection)
        received = dict(welcome["calls"])
        for number, call in self._calls.items():
            if not call.result.done():
                self._send_call(connection, call, received.get(number))

    def _send_call(self, connection: Connection, call: _Call, received: int | None) -> None:
        if received is None:
            connection.send({**call.request, "forget": self._forgettable[:1000]}, call.input[: wire.CHUNK])
            del self._forgettable[:1000]
            received = wire.CHUNK
        if received < len(call.input):
            _background(self._uploads, _upload(connection, call, received))

    def _send_forgettable(self, connection: Connection) -> None:
        if self._forgettable:
            connection.send({"type": "forget", "forget": self._forgettable})
            self._forgettable = []

    def _receive(self, connection: Connection, message: Message, body: bytes) -> None:
        match message["type"]:
            case "output" | "result" if (call := self._calls.get(message["id"])) and not call.result.done():
                call.output.append(body)
                if message["type"] == "result":
                    call.result.set_result(message)
            case "beat":
                self._send_forgettable(connection)
            case "resolve" if self._resolve and len(self._lookups) < _MAX_LOOKUPS:
                _background(self._lookups, _look_up(connection, self._resolve, message["name"]))

    def _disconnected(self) -> None:
        for task in self._uploads | self._lookups:
            task.cancel()

    def _fail_waiters(self, error: Exception) -> None:
        for call in self._calls.values():
            if not call.result.done():
                call.result.set_exception(error)
        if self._connection:
            self._forgettable += self._calls
            self._send_forgettable(self._connection)


async def _upload(connection: Connection, call: _Call, start: int) -> None:
    for offset in range(start, len(call.input), wire.CHUNK):
        await connection.drain()
        if call.result.done():
            return
        connection.send({"type": "input", "id": call.request["id"]}, call.input[offset : offset + wire.CHUNK])


async def _look_up(connection: Connection, resolve: Resolve, name: str) -> None:
    try:
        async with asyncio.timeout(_RESOLVE_SECONDS):
            addresses = await resolve(name)
    except Exception as error:  # The proxy then tells the asker that the lookup failed.
        logging.getLogger(__name__).debug("Could not resolve %s: %r", name, error)
    else:
        connection.send({"type": "resolved", "name": name, "addresses": addresses})


def _background(tasks: set[asyncio.Task[None]], work: Coroutine[None, None, None]) -> None:
    tasks.add(task := asyncio.create_task(work))
    task.add_done_callback(tasks.discard)
