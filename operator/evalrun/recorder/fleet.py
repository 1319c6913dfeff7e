"""All of a run's sandboxes, from the request to the recorded end of the teardown."""

import asyncio
import time

import structlog

from evalrun.api.control import Problem
from evalrun.api.run import KeepOnFailure
from evalrun.api.sandbox import EvalSandboxSpec, EvalSandboxStatus
from evalrun.recorder.backend import Subject
from evalrun.recorder.sandbox import Sandbox, Surroundings
from evalrun.recorder.waiting import Signal

log = structlog.get_logger()

TEARDOWN_SECONDS = 90
"""After this a teardown counts as failing. It goes on, but no longer holds up the end of the run."""
HANDOVER_SECONDS = 0.5


class Fleet:
    def __init__(self, around: Surroundings, tasks: asyncio.TaskGroup, keep: KeepOnFailure | None) -> None:
        self.sandboxes: dict[str, Sandbox] = {}
        self.kept: set[str] = set()
        self._around = around
        self._tasks = tasks
        self._keep = keep
        self._synced = False
        self._requests: dict[str, asyncio.Task[None]] = {}
        self._released = Signal()
        self._quiet_until = 0.0
        tasks.create_task(around.backend.watch(self._observe))

    def start(self, attempt: str, spec: EvalSandboxSpec, subject: Subject, delay: float, *, reserved: bool) -> Sandbox:
        async def request() -> None:
            await sandbox.request(spec, subject, max(delay, self._quiet_until - time.monotonic()))

        sandbox = self._listen(Sandbox(attempt, self._around, reserved=reserved))
        self._requests[attempt] = self._tasks.create_task(request())
        return sandbox

    def hand_over(self, sandbox: Sandbox) -> None:
        """Pods that start or stop slow a sample's start on their node. So they wait, if there is time to spare."""
        now = time.monotonic()
        if sandbox.ready and now - sandbox.ready_since > HANDOVER_SECONDS:
            self._quiet_until = now + HANDOVER_SECONDS

    def adopt(self, attempt: str, *, reserved: bool) -> Sandbox:
        """Take up a sandbox that an earlier recorder gave to a worker."""
        return self._listen(Sandbox(attempt, self._around, reserved=reserved, proven=True))

    def retire(self, sandbox: Sandbox, *, failed: bool = False) -> None:
        keep = self._keep
        if failed and keep and len(self.kept) < keep.count and not sandbox.fault:
            self.kept.add(sandbox.attempt)
        self._tasks.create_task(self._retire(sandbox))

    def release_kept(self) -> None:
        self.kept.clear()
        self._released.notify()

    @property
    def empty(self) -> bool:
        return self._synced and len(self._stuck()) == len(self.sandboxes)

    @property
    def problem(self) -> Problem | None:
        if not (stuck := self._stuck()):
            return None
        cause = stuck[0].obstacle.message if stuck[0].obstacle else "its pods haven't gone"
        pods = ", ".join(service.pod for service in stuck[0].services)
        return Problem(reason="TeardownFailing", message=f"{len(stuck)} sandboxes won't go, such as {pods}: {cause}")

    def _listen(self, sandbox: Sandbox) -> Sandbox:
        self.sandboxes[sandbox.attempt] = sandbox
        sandbox.listen(self._tasks)
        return sandbox

    def _stuck(self) -> list[Sandbox]:
        limit = time.monotonic() - TEARDOWN_SECONDS
        return [each for each in self.sandboxes.values() if each.removing_since and each.removing_since < limit]

    async def _retire(self, sandbox: Sandbox) -> None:
        attempt, ledger = sandbox.attempt, self._around.ledger
        await sandbox.seal(timeout=0)
        if request := self._requests.pop(attempt, None):
            sandbox.fail(Problem(reason="Retired", message="no longer needed"))
            await request  # A creation still under way would otherwise land after the deletion.
        await ledger.buffer.write()
        if self._keep and attempt in self.kept:
            await self._released.until(lambda: attempt not in self.kept, self._keep.seconds)
            self.kept.discard(attempt)
        await asyncio.sleep(self._quiet_until - time.monotonic())
        removal = self._tasks.create_task(sandbox.remove())
        if not (await asyncio.wait([removal], timeout=TEARDOWN_SECONDS))[0]:
            log.warning("a sandbox won't go", attempt=attempt)
            ledger.record_teardown(attempt, "failing")
            await removal
        ledger.record_teardown(attempt, "removed")
        del self.sandboxes[attempt]
        self._around.notify()

    def _observe(self, statuses: dict[str, EvalSandboxStatus | None], complete: bool) -> None:
        if complete:
            self._synced = True
            for attempt, sandbox in self.sandboxes.items():
                # One that has just been asked for may be newer than the list.
                if attempt not in statuses and (sandbox.status or attempt not in self._requests):
                    sandbox.observe(None)
        for attempt, status in statuses.items():
            if attempt not in self.sandboxes and status:
                self.sandboxes[attempt] = Sandbox(attempt, self._around)
                self.retire(self.sandboxes[attempt])
            if attempt in self.sandboxes:
                self.sandboxes[attempt].observe(status)
        self._around.notify()
