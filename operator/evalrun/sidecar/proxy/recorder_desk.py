"""The recorder's connections. Every request can be repeated, so they share no state but the sandbox."""

from __future__ import annotations

import os

from evalrun.sidecar import loop, wire
from evalrun.sidecar.proxy import isolation

TYPE_CHECKING = False
if TYPE_CHECKING:
    from evalrun.sidecar.channel import Channel
    from evalrun.sidecar.proxy.helper_link import HelperLink
    from evalrun.sidecar.proxy.sandbox import Sandbox

_BATCH_SECONDS = 0.05
_MAX_SESSIONS = 4  # A recorder that died may never close its connection.


class RecorderDesk:
    def __init__(self, sandbox: Sandbox, helper: HelperLink, spool_folder: str) -> None:
        self._sandbox = sandbox
        self._helper = helper
        self._spool_folder = spool_folder
        self._sessions: list[loop.Task] = []
        self.doomed = False
        """The pod is going away, so the end of the events must not pass for the end of the sample."""

    @property
    def connected(self) -> bool:
        return bool(self._sessions)

    async def serve(self, channel: Channel, hello: wire.Message, welcome: wire.Message, round_trip: float) -> None:
        if len(self._sessions) == _MAX_SESSIONS:
            self._sessions[0].cancel()
        self._sessions.append(session := loop.current_task())
        channel.send(welcome)
        tasks = [loop.Task(self._stream(channel, hello["after"]))]
        try:
            while True:
                message, _ = await channel.receive()
                if message["type"] == "acknowledge":
                    self._sandbox.events.acknowledge(message["seq"])
                else:
                    tasks.append(loop.Task(self._answer(channel, message, round_trip)))
        finally:
            self._sessions.remove(session)
            for task in tasks:
                task.cancel()

    async def _answer(self, channel: Channel, request: wire.Message, round_trip: float) -> None:
        sandbox, helper = self._sandbox, self._helper
        value: object = None
        match request["type"]:
            case "prove":
                value = await isolation.prove(request["targets"], request["seconds"], round_trip)
            case "reaches":
                value = await isolation.reaches(request["target"], round_trip)
            case "release":
                sandbox.release()
                value = self._node_size()
            case "measure":
                value = {"running": await helper.measure(), **helper.usage}
            case "killed_by_node":
                await helper.killed_by_node()
            case "seal":
                sandbox.seal("The attempt has ended")
        channel.send({"type": "answer", "id": request["id"], "value": value})

    def _node_size(self) -> dict[str, int]:
        disk = os.statvfs(self._spool_folder)
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        return {"memory": memory, "ephemeral-storage": disk.f_blocks * disk.f_frsize}

    async def _stream(self, channel: Channel, sent: int) -> None:
        sandbox, events = self._sandbox, self._sandbox.events
        while not sandbox.finished:
            await events.changed.until(lambda: events.last_seq > sent or sandbox.finished)  # noqa: B023
            with loop.Timeout(_BATCH_SECONDS):
                await events.changed.until(lambda: sandbox.finished)
            sent = await self._flush(channel, sent)
        await self._flush(channel, sent)
        if not self.doomed:
            channel.send({"type": "end"})

    async def _flush(self, channel: Channel, sent: int) -> int:
        events = self._sandbox.events
        while sent < events.last_seq:
            await events.changed.until(lambda: events.may_send_after(sent))  # noqa: B023
            await channel.drain()
            sent, batch = events.batch_after(sent)
            channel.send({"type": "events"}, batch)
        return sent
