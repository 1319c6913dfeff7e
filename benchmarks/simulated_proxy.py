"""A proxy's side of the recorder's connection, with the real frames, batching and limit, and made-up events."""

import asyncio
import secrets
import time
from collections import deque
from typing import cast

from evalrun.sidecar import wire
from evalrun.sidecar.proxy.events import BATCH_BYTES, MAX_UNACKNOWLEDGED_BYTES

BATCH_SECONDS = 0.05

_EVENT = (
    b'[%(seq)d,"op-%(seq)d",{"event":"sandbox","action":"exec","timestamp":"2027-01-01T00:00:00.000000+00:00",'
    b'"metadata":{"evalrun":{"operation":"op-%(seq)d","stdout":{"bytes":%(size)d,"sha256":"%(digest)b"}}},'
    b'"span_id":"WvT8kqzN3mPb6RcYd2LxHa","cmd":"bash --login -c \'make test\'","options":{"timeout":60},'
    b'"completed":"2027-01-01T00:00:00.001000+00:00","output":"%(name)b %(seq)d %(output)b","result":0}]'
)


class SimulatedProxy(asyncio.Protocol):
    def __init__(self, output_bytes: int, delays: list[float]) -> None:
        self.made = self.sent = self.acknowledged = 0
        self.was_held = self.was_cut = False
        """Whether its limit on unacknowledged events ever stopped it, and whether the recorder hung up."""
        self._fields = {
            b"name": secrets.token_hex(4).encode(),
            b"size": output_bytes,
            b"digest": secrets.token_hex(32).encode(),
            b"output": secrets.token_hex(output_bytes // 2).encode(),
        }
        event_bytes = len(_EVENT % {**self._fields, b"seq": 1000})
        self._window, self._batch = MAX_UNACKNOWLEDGED_BYTES // event_bytes, -(-BATCH_BYTES // event_bytes)
        self._delays = delays
        self._made_at: deque[float] = deque()
        self._decoder = wire.Decoder(wire.MAX_FRAME)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self.was_cut = True

    def data_received(self, data: bytes) -> None:
        for message, _ in self._decoder.feed(data):
            if "role" in message:
                self._send({"type": "welcome", "instance": "simulated"})
                self._beat()
            elif message["type"] == "acknowledge":
                now = time.monotonic()
                self._delays += [now - self._made_at.popleft() for _ in range(message["seq"] - self.acknowledged)]
                self.acknowledged = message["seq"]
                self._flush()
            elif message["type"] == "release":
                self._send({"type": "answer", "id": message["id"], "value": {}})

    def make_up_to(self, due: int) -> None:
        self.made = min(due, self.acknowledged + self._window)
        self.was_held |= self.made < due
        self._made_at += [time.monotonic()] * (self.made - self.acknowledged - len(self._made_at))
        self._flush()

    def _flush(self) -> None:
        while self.sent < self.made and self.sent - self.acknowledged < self._batch:
            numbers = range(self.sent + 1, min(self.made, self.sent + self._batch) + 1)
            events = b",".join(_EVENT % {**self._fields, b"seq": number} for number in numbers)
            self._send({"type": "events"}, b"[%b]" % events)
            self.sent = numbers[-1]

    def _beat(self) -> None:
        self._send({"type": "beat"})
        asyncio.get_running_loop().call_later(wire.HEARTBEAT_SECONDS, self._beat)

    def _send(self, message: dict[str, object], body: bytes = b"") -> None:
        if not self._transport.is_closing():
            self._transport.write(wire.encode(message, body))
