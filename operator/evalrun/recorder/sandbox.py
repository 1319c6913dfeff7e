"""One sandbox as the recorder sees it: asked for, proved isolated, listened to, checked, sealed and removed."""

import asyncio
import contextlib
import ssl
import time
from collections.abc import Callable
from dataclasses import dataclass

from evalrun.api.control import Problem
from evalrun.api.sandbox import MEMORY, EvalSandboxSpec, EvalSandboxStatus, SandboxPhase, ServiceStatus
from evalrun.recorder import gateway, proof, resources
from evalrun.recorder.backend import Backend, NotNowError, Subject
from evalrun.recorder.ledger import Ledger
from evalrun.recorder.waiting import Signal
from evalrun.sidecar.client import Endpoint, SandboxLost
from evalrun.sidecar.feed import EventFeed, Usage

VERDICT_SECONDS = 15
"""How long the kubelet and the operator may take to say why a container ended."""
EVIDENCE_SECONDS = 3
"""How long a lost attempt's proxy gets to hand over its last events."""


@dataclass(frozen=True)
class Surroundings:
    backend: Backend
    ledger: Ledger
    tls: ssl.SSLContext
    notify: Callable[[], None]


class Sandbox:
    def __init__(self, attempt: str, around: Surroundings, *, reserved: bool = False, proven: bool = False) -> None:
        """It is `reserved` if its sample has lost an attempt for memory, and `proven` if a worker has had it."""
        self.attempt = attempt
        self.status: EvalSandboxStatus | None = None
        self.ready = False
        self.ready_since = 0.0
        self.fault: Problem | None = None
        """The first thing that went wrong by no doing of the agent's."""
        self.obstacle: Problem | None = None
        """Why the API server won't create or delete it just now."""
        self.shortages: resources.Shortages = {}
        self.usage: dict[str, Usage] = {}
        """By service, once it has been checked."""
        self.gone = False
        self.drained = False
        """No more events will come."""
        self.removing_since: float | None = None
        self._around = around
        self._reserved, self._proven = reserved, proven
        self._doubt: Problem | None = None
        self._node_sizes: dict[str, dict[str, int]] = {}
        self._changed = Signal()
        self._feeds: list[EventFeed] = []
        self._listening: asyncio.Task[None] | None = None

    @property
    def waiting(self) -> Problem | None:
        if self.status is None:
            return self.obstacle
        if self.status.phase == SandboxPhase.PENDING and self.status.reason:
            return Problem(reason=self.status.reason, message=self.status.message or "")
        return None if self.ready else self._doubt

    @property
    def refused(self) -> bool:
        return self.status is not None and self.status.phase == SandboxPhase.REFUSED

    @property
    def services(self) -> list[ServiceStatus]:
        return self.status.services if self.status else []

    def observe(self, status: EvalSandboxStatus | None) -> None:
        if status is None:
            self.gone = True
            self.fail(Problem(reason="Deleted", message="the EvalSandbox was deleted"))
            return
        self.status = status
        for service in status.services:
            if service.shortage:
                self._ran_short(service.name, service.shortage)
            elif service.ended == "OOMKilled":  # The kubelet says so whether the limit or the node was full.
                self._killed_for_memory(service.name)
        if status.phase in (SandboxPhase.FAULTED, SandboxPhase.REFUSED):
            self.fail(Problem(reason=status.reason or status.phase, message=status.message or ""))
        self._notify()

    def fail(self, fault: Problem) -> None:
        self.fault = self.fault or fault
        self._notify()

    async def request(self, spec: EvalSandboxSpec, subject: Subject, delay: float) -> None:
        """Ask until the watch shows it, since a request that failed may have worked, and the other way round."""
        while not await self._changed.until(lambda: self.status or self.fault, delay):
            try:
                await self._around.backend.create(self.attempt, spec, subject)
                self.obstacle, delay = None, 10
            except NotNowError as error:
                self.obstacle, delay = Problem(reason=error.reason, message=str(error)), 2
            self._notify()

    def listen(self, tasks: asyncio.TaskGroup) -> None:
        self._listening = tasks.create_task(self._listen())

    async def verdict(self, service: str, proxy_answers: bool, detail: str) -> str | None:
        """How the service ended itself. If it didn't, the sandbox is at fault, and the answer is None."""

        def ended() -> str | None:
            return next((each.ended for each in self.services if each.name == service), None)

        if not await self._changed.until(lambda: ended() or self.fault, VERDICT_SECONDS) and not proxy_answers:
            self.fail(Problem(reason="ConnectionLost", message=f"service {service} can't be reached: {detail}"))
        # A live proxy in an undisturbed pod leaves only the agent to have broken the helper.
        return None if self.fault else ended() or "Unresponsive"

    async def check(self) -> None:
        """At its sample's end: takes its figures, and looks for a fault that nobody has reported yet."""
        await self._changed.until(lambda: self.ready or self.fault)  # After the recorder's restart, it isn't at once.
        if self.fault:
            return
        checks = [*map(self._check_service, self.services, self._feeds), self._check_gateway()]
        checking = asyncio.gather(*checks)
        checking.add_done_callback(lambda _: self._changed.notify())
        await self._changed.until(lambda: checking.done() or self.fault)
        if checking.done():
            checking.result()
        checking.cancel()

    async def seal(self, timeout: float | None = None) -> None:
        """End all operations, and return once their events are on disk, or can't be had."""
        if self.ready and not self.drained:
            sealing = asyncio.gather(*(feed.seal() for feed in self._feeds), return_exceptions=True)
            if not await self._changed.until(lambda: self.drained or self.fault, timeout) or self.fault:
                await self._changed.until(lambda: self.drained, EVIDENCE_SECONDS)
            sealing.cancel()
        if self._listening:
            self._listening.cancel()
        self.drained = True
        self._notify()

    async def remove(self) -> None:
        self.removing_since = time.monotonic()
        while not self.gone:
            try:
                self.gone |= await self._around.backend.delete(self.attempt)
                self.obstacle = None
            except NotNowError as error:
                self.obstacle = Problem(reason=error.reason, message=str(error))
            await self._changed.until(lambda: self.gone, 5 if self.obstacle else 20)

    async def _listen(self) -> None:
        await self._changed.until(lambda: self.status and self.status.phase == SandboxPhase.READY)
        backend = self._around.backend
        self._feeds = [
            EventFeed(Endpoint(service.address or "", backend.port(service), service.pod_uid), self._around.tls)
            for service in self.services
        ]
        watches: list[asyncio.Task[None]] = []
        try:
            await asyncio.gather(*map(self._release, self.services, self._feeds))
            if not self.fault:
                self.ready, self.ready_since = True, time.monotonic()
                self._notify()
                watches = list(map(asyncio.create_task, map(self._watch_memory, self.services, self._feeds)))
                await asyncio.gather(*map(self._record, self.services, self._feeds))
            self.drained = True
            self._notify()
            await asyncio.Future()  # If an earlier recorder sealed it, the feeds are still needed for the check.
        finally:
            for watch in watches:
                watch.cancel()
            await asyncio.gather(*(feed.close() for feed in self._feeds))

    async def _release(self, service: ServiceStatus, feed: EventFeed) -> None:
        wanted = None if self._proven else self._around.backend.proof
        try:
            while wanted and (problem := await wanted.attempt(feed)):
                if problem.reason != proof.INCOMPLETE:
                    self.fail(problem)
                    return
                self._doubt = problem
                self._notify()
                await asyncio.sleep(1)
            self._node_sizes[service.name] = await feed.release()
        except SandboxLost as error:
            await self.verdict(service.name, False, str(error))

    async def _watch_memory(self, service: ServiceStatus, feed: EventFeed) -> None:
        """So that no more tokens go to an attempt that won't be scored."""
        with contextlib.suppress(SandboxLost):
            await feed.killed_by_node()
            self._killed_for_memory(service.name)

    async def _check_service(self, service: ServiceStatus, feed: EventFeed) -> None:
        try:
            if (isolation := self._around.backend.proof) and (lapse := await isolation.lapse(feed)):
                self.fail(lapse)
            usage = self.usage[service.name] = await feed.measure()
        except SandboxLost as error:
            await self.verdict(service.name, False, str(error))
            return
        if usage.other_kills:
            self._killed_for_memory(service.name)
        if not usage.running:
            await self.verdict(service.name, True, "")

    async def _check_gateway(self) -> None:
        if self.status and self.status.gateway and (loss := await gateway.loss(self.status.gateway, self.attempt)):
            self.fail(loss)

    def _killed_for_memory(self, service: str) -> None:
        if not self._reserved:
            self._ran_short(service, MEMORY)
            self.fail(resources.killed_for_memory(service))

    def _ran_short(self, service: str, resource: str) -> None:
        size = self._node_sizes.get(service, {}).get(resource, resources.SMALL_NODE)
        self.shortages.setdefault(service, {})[resource] = size

    async def _record(self, service: ServiceStatus, feed: EventFeed) -> None:
        ledger = self._around.ledger
        try:
            async for batch in feed.batches():
                for event in batch:
                    event.record["metadata"]["evalrun"]["service"] = service.name
                ledger.add_events(self.attempt, service.name, ((event.op, event.record) for event in batch))
                await ledger.buffer.write()
                feed.acknowledge(batch[-1].seq)
        except SandboxLost as error:
            await self.verdict(service.name, False, str(error))

    def _notify(self) -> None:
        self._changed.notify()
        self._around.notify()
