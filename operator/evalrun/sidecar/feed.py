"""The recorder's client for one service's proxy."""

import asyncio
import itertools
import json
import ssl
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from evalrun.sidecar.errors import SandboxLost
from evalrun.sidecar.link import Connection, Endpoint, Link, Message

__all__ = ["Endpoint", "Event", "EventFeed", "SandboxLost", "Target", "Usage"]


@dataclass(frozen=True)
class Event:
    seq: int
    op: str
    record: dict[str, Any]
    """A SandboxEvent's JSON. It replaces any earlier one of the same operation."""


class Target(NamedTuple):
    """A server that an isolated sandbox can't reach."""

    protocol: Literal["tcp", "dns"]
    address: str
    port: int


@dataclass(frozen=True)
class Usage:
    """`running` is the proxy's word that the helper is there. The rest is the helper's, and None if unknown."""

    running: bool
    peak_memory: int | None = None
    cpu_microseconds: int | None = None
    wait_microseconds: int | None = None
    limit_kills: int = 0
    other_kills: int = 0


class EventFeed(Link):
    """Connects on first use, and again whenever the connection breaks. Every method may be repeated."""

    def __init__(self, endpoint: Endpoint, tls: ssl.SSLContext) -> None:
        super().__init__(endpoint, tls)
        self._numbers = itertools.count()
        self._requests: dict[int, tuple[Message, asyncio.Future[Any]]] = {}
        self._events: list[Event] = []  # No more than the proxy keeps unacknowledged.
        self._received = 0
        self._acknowledged = 0
        self._complete = False
        self._news = asyncio.Event()

    async def prove(self, targets: list[Target], seconds: float) -> list[Literal["blocked", "reached", "unknown"]]:
        """How each target is found, as soon as all are blocked, or else after `seconds`."""
        return list(await self._ask({"type": "prove", "targets": targets, "seconds": seconds}))

    async def reaches(self, target: Target) -> bool:
        """One quick try. Only a yes is sure."""
        return bool(await self._ask({"type": "reaches", "target": target}))

    async def release(self) -> dict[str, int]:
        """Lets the sandbox start. The answer is the node's memory and disk, by Kubernetes' names for them."""
        return dict(await self._ask({"type": "release"}))

    async def measure(self) -> Usage:
        return Usage(**await self._ask({"type": "measure"}))

    async def killed_by_node(self) -> None:
        """Returns once the helper says that a process was killed for memory below the container's limit."""
        await self._ask({"type": "killed_by_node"})

    async def batches(self) -> AsyncIterator[list[Event]]:
        """All unacknowledged events, then new ones. Ends once the sandbox is sealed and the last was yielded."""
        while self._events or not self._complete:
            if self._events:
                batch, self._events = self._events, []
                yield batch
            else:
                self._open()
                self._news.clear()
                await self._news.wait()

    def acknowledge(self, seq: int) -> None:
        """Says that the events up to this one are on disk."""
        self._acknowledged = max(self._acknowledged, seq)
        if self._connection:
            self._connection.send({"type": "acknowledge", "seq": self._acknowledged})

    async def seal(self) -> None:
        """Refuses new operations, and ends those that run."""
        if not self._complete:
            await self._ask({"type": "seal"})

    async def _ask(self, request: Message) -> Any:
        self._open()
        request["id"] = number = next(self._numbers)
        answer = asyncio.get_running_loop().create_future()
        self._requests[number] = request, answer
        try:
            if self._connection:
                self._connection.send(request)
            return await answer
        finally:
            del self._requests[number]

    def _greeting(self) -> Message:
        return {"role": "recorder", "after": self._received}

    def _resume(self, connection: Connection, welcome: Message) -> None:
        if self._acknowledged:
            self.acknowledge(self._acknowledged)
        for request, _ in self._requests.values():
            connection.send(request)

    def _receive(self, connection: Connection, message: Message, body: bytes) -> None:
        match message["type"]:
            case "answer" if (waiting := self._requests.get(message["id"])) and not waiting[1].done():
                waiting[1].set_result(message["value"])
            case "events" if events := [Event(*fields) for fields in json.loads(body)]:
                self._events += events
                self._received = events[-1].seq
                self._news.set()
            case "end":
                self._complete = True
                self._news.set()

    def _fail_waiters(self, error: Exception) -> None:
        self._news.set()
        for _, answer in self._requests.values():
            if not answer.done():
                answer.set_exception(error)
