"""The proof that a sandbox pod is cut off: it fails to reach servers which the recorder reaches at the same time."""

import asyncio
import contextlib
import socket
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial

from evalrun.api.control import Problem
from evalrun.sidecar import layout
from evalrun.sidecar.feed import EventFeed, Target

NOT_ENFORCED, INCOMPLETE = "IsolationNotEnforced", "ProofIncomplete"
LOST = Problem(reason="IsolationLost", message="when its sample ended, the sandbox could reach the recorder")

PROOF_SECONDS = 30
"""How long a network policy may take to reach a new pod."""
_CONTROL_SECONDS = 3
_FRESH_SECONDS = 0.5
"""Sandboxes that start within this long share a control."""


@dataclass
class Server:
    """One that no sandbox may reach."""

    name: str
    targets: list[Target]
    advice: str
    """For a user whose sandboxes reach it."""
    control: Callable[[], Awaitable[object]] | None = None
    """Raises OSError unless it is up. The recorder's own listener needs none."""
    _last: tuple[float, asyncio.Task[str | None]] | None = None

    async def silence(self) -> str | None:
        """Why it can't be shown to be up."""
        if not self._last or time.monotonic() - self._last[0] > _FRESH_SECONDS:
            self._last = time.monotonic(), asyncio.create_task(self._ask())
        return await asyncio.shield(self._last[1])

    async def _ask(self) -> str | None:
        try:
            if self.control:
                await asyncio.wait_for(self.control(), _CONTROL_SECONDS)
        except OSError as error:
            return f"the recorder can't reach {self.name} ({str(error) or 'no answer'})"
        return None


def canary(address: str, port: int) -> Server:
    advice = (
        "this cluster doesn't enforce NetworkPolicy; install a network plugin that does, "
        "or set the chart's isolation.prove to false"
    )
    return Server("the recorder", [Target("tcp", address, port)], advice)


def api_server(address: str, port: int, control: Callable[[], Awaitable[object]]) -> Server:
    advice = f"if its address is public, list that in the chart's clusterCidrs; {_waiver('apiServer')}"
    return Server(f"the API server at {address}", [Target("tcp", address, port)], advice, control)


def resolver(address: str, port: int = 53) -> Server:
    targets = [Target("dns", address, port), Target("tcp", address, port)]
    return Server(f"the cluster's DNS at {address}", targets, _waiver("dns"), partial(_query, address, port))


class Proof:
    def __init__(self, own: Server, others: list[Server]) -> None:
        self._own = own
        self._servers = [own, *others]

    async def attempt(self, feed: EventFeed) -> Problem | None:
        """None if the pod is cut off. With the reason `INCOMPLETE`, another try may tell."""
        targets = [target for server in self._servers for target in server.targets]
        found, silences = await asyncio.gather(
            feed.prove(targets, PROOF_SECONDS), asyncio.gather(*(server.silence() for server in self._servers))
        )
        outcomes = dict(zip(targets, found, strict=True))
        for server in self._servers:
            if any(outcomes[target] == "reached" for target in server.targets):
                message = f"a sandbox could still reach {server.name} after {PROOF_SECONDS} s: {server.advice}"
                return Problem(reason=NOT_ENFORCED, message=message)
        if doubt := next(filter(None, silences), "a sandbox couldn't send its probes" * ("unknown" in found)):
            return Problem(reason=INCOMPLETE, message=f"{doubt}, so nothing shows that sandboxes are isolated")
        return None

    async def lapse(self, feed: EventFeed) -> Problem | None:
        """A last look, for a policy that went so late that the operator has yet to say so."""
        return LOST if await feed.reaches(self._own.targets[0]) else None


def _waiver(name: str) -> str:
    return f"if the network plugin always lets a pod reach it, accept that with {name} in the chart's isolation.waive"


async def _query(address: str, port: int) -> None:
    loop = asyncio.get_running_loop()
    with socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET, socket.SOCK_DGRAM) as connection:
        connection.setblocking(False)
        connection.connect((address, port))
        while True:
            connection.send(layout.DNS_PROBE)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_CONTROL_SECONDS / 6):
                    await loop.sock_recv(connection, 1)
                    return
