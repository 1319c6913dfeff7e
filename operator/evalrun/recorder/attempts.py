"""Attempts from beginning to end. Every way of not finishing takes the one path, `lose`."""

import asyncio
import json
import secrets
import time
from dataclasses import dataclass, field

import structlog

from evalrun.api.control import Problem
from evalrun.api.core import Resources
from evalrun.api.wire import Finish, Json, StopAction
from evalrun.recorder import policy, pool, records, resources
from evalrun.recorder.backend import Subject
from evalrun.recorder.backlog import Backlog, Entry, Group
from evalrun.recorder.fleet import Fleet
from evalrun.recorder.ledger import Key, Ledger, Record
from evalrun.recorder.policy import Charge
from evalrun.recorder.sandbox import Sandbox

log = structlog.get_logger()


@dataclass(eq=False)
class Attempt:
    """It begins with the request for its sandbox, and gets a worker only once that is ready."""

    id: str
    key: Key
    group: Group
    sandbox: Sandbox | None = None
    worker: str | None = None
    stop: StopAction | None = None
    ending: asyncio.Task[None] | None = None
    """Its commit, while that is under way."""
    since: float = field(default_factory=time.monotonic)
    failing_since: float | None = None
    """When its image first failed to be pulled, or its pods were first refused."""

    @property
    def ready(self) -> bool:
        return self.sandbox is None or self.sandbox.ready


class Attempts:
    def __init__(self, ledger: Ledger, fleet: Fleet, tasks: asyncio.TaskGroup, declared: Resources) -> None:
        self.live: dict[str, Attempt] = {}
        self.retired: dict[int, list[Sandbox]] = {}
        """By log, the sandboxes of lost attempts that may still hand over evidence."""
        self.backlog = Backlog()
        self.hopeless: dict[str, Problem] = {}
        """Shapes of sandbox that can't be started, with the cause."""
        self._ledger = ledger
        self._fleet = fleet
        self._tasks = tasks
        self._declared = declared
        for attempt, (key, worker) in ledger.running.items():
            group = self._group(key)
            reserved = resources.has_memory_reserved(ledger.shortages(key))
            sandbox = fleet.adopt(attempt, reserved=reserved) if group.shape else None
            self.live[attempt] = Attempt(attempt, key, group, sandbox, worker)
        self.refill()

    def refill(self) -> None:
        taken = {attempt.key for attempt in self.live.values()}
        self.backlog = Backlog(self._entry(key) for key in self._ledger.pending() if key not in taken)

    def start(self, key: Key) -> Attempt:
        attempt = self._new(key)
        shape = attempt.group.shape
        if shape in self.hopeless:
            self._give_up(attempt, self.hopeless[shape])
        elif shape:
            # Backs off, so that a passing fault of the cluster can't use up a sample's whole budget.
            delay = min(2 ** max(0, self._ledger.charges(key)[Charge.FAULT] - 1) - 1, 30)
            shortages = self._ledger.shortages(key)
            spec = resources.with_reservations(self._ledger.shapes[shape], shortages)
            reserved = resources.has_memory_reserved(shortages)
            attempt.sandbox = self._fleet.start(attempt.id, spec, self._subject(key), delay, reserved=reserved)
        return attempt

    def assign(self, attempt: Attempt, worker: str | None) -> None:
        attempt.worker, attempt.since = worker, time.monotonic()
        pods: list[Json] = []
        if attempt.sandbox and attempt.group.shape:
            self._fleet.hand_over(attempt.sandbox)
            images = {service.name: service.image for service in self._ledger.shapes[attempt.group.shape].services}
            pods = [
                {"service": each.name, "pod": each.pod, "image": images[each.name], "imageId": each.image_id}
                for each in attempt.sandbox.services
            ]
        self._ledger.begin(attempt.id, attempt.key, worker, pods)

    def fault(self, attempt: Attempt, cause: Problem) -> None:
        self.lose(attempt, cause, policy.charge_for(cause.reason))

    def lose(self, attempt: Attempt, cause: Problem, charge: Charge | None) -> None:
        """End it with no score, keep its evidence, and queue its sample again while the budget lasts."""
        if attempt.worker is None and charge is Charge.FAULT:
            self.assign(attempt, None)
        if attempt.id in self._ledger.running:
            if attempt.sandbox and attempt.sandbox.shortages:
                self._ledger.record_shortages(attempt.id, attempt.sandbox.shortages)
            self._ledger.lose(attempt.id, cause, charge)
            self._log(attempt).warning("attempt lost", reason=cause.reason, message=cause.message)
        self._drop(attempt)
        if charge and policy.is_spent(self._ledger.charges(attempt.key)):
            count = self._ledger.retries(attempt.key)
            message = f"gave up after {count} attempts; the last: {cause.message}"
            self._give_up(self._new(attempt.key), Problem(reason=cause.reason, message=message))
        else:
            self.backlog.add(self._entry(attempt.key))

    async def finish(self, finish: Finish) -> None:
        """Returns once the attempt's end, whatever it is, is on disk."""
        attempt = self.live.get(finish.attempt)
        if attempt and attempt.worker:
            # A task of its own, so that it goes on if the worker hangs up, and a repeat can wait for it.
            attempt.ending = attempt.ending or self._tasks.create_task(self._finish(attempt, finish))
            await asyncio.shield(attempt.ending)
        await self._ledger.buffer.write()

    async def _finish(self, attempt: Attempt, finish: Finish) -> None:
        ledger, sandbox = self._ledger, attempt.sandbox
        if sandbox:
            await sandbox.check()
            await sandbox.seal()
            if sandbox.fault:
                self.fault(attempt, sandbox.fault)
                return
        recorded = await ledger.sidecar_events(attempt.id) if sandbox else {}
        for document in filter(None, (finish.sample, finish.retry)):
            document["events"] = records.with_sidecar_events(document.get("events", []), recorded)
        if finish.retry:
            ledger.retry(attempt.id, finish.retry, finish.usage)
            self._drop(attempt)
            self.backlog.add(self._entry(attempt.key))
            return
        if finish.sample:
            if sandbox:
                _add_figures(finish.sample, sandbox)
            parts = finish.sample, finish.summary or {}, finish.scoring or {}
            record = await asyncio.to_thread(Record.of, *parts, ledger.retries(attempt.key))
        else:
            record = Record.skipped(finish.skip or {})
        if sandbox and attempt.group.shape:
            spec = ledger.shapes[attempt.group.shape]
            if limit := resources.limit_reached(spec, self._declared, sandbox.services, sandbox.usage):
                ledger.record_kill(attempt.id, limit)
        ledger.commit(attempt.id, record, finish.usage)
        self._log(attempt).info("sample finished", outcome=record.kind)
        self._drop(attempt, failed=record.kind == "errored")

    def _give_up(self, attempt: Attempt, cause: Problem) -> None:
        async def commit_error() -> None:
            selected = self._ledger.sample(attempt.key)
            stored = await pool.fetch(self._ledger.buffer, [selected.source])
            source = json.loads(pool.decompress(stored[selected.source]))
            sample = records.unfinished(
                selected.id, attempt.key.epoch, source, records.error(cause.reason, cause.message)
            )
            scoring = {"id": selected.id, "error": sample["error"]}
            record = Record.of(sample, records.summary_of(sample), scoring, self._ledger.retries(attempt.key))
            self.assign(attempt, None)
            self._ledger.commit(attempt.id, record, {}, cause.reason)
            self._log(attempt).error("sample given up", reason=cause.reason, message=cause.message)
            self._drop(attempt)

        attempt.ending = self._tasks.create_task(commit_error())

    def _new(self, key: Key) -> Attempt:
        attempt = Attempt(secrets.token_hex(6), key, self._group(key))
        self.live[attempt.id] = attempt
        return attempt

    def _drop(self, attempt: Attempt, *, failed: bool = False) -> None:
        del self.live[attempt.id]
        if attempt.sandbox:
            undrained = [each for each in self.retired.get(attempt.key.log, []) if not each.drained]
            self.retired[attempt.key.log] = [*undrained, attempt.sandbox]
            self._fleet.retire(attempt.sandbox, failed=failed)

    def _group(self, key: Key) -> Group:
        return Group(key.log, self._ledger.sample(key).shape)

    def _subject(self, key: Key) -> Subject:
        spec = self._ledger.logs[key.log].plan.header["eval"]
        return Subject(f"{self._ledger.sample(key).id}/{key.epoch}", key.log, spec["task"], spec["model"])

    def _entry(self, key: Key) -> Entry:
        return Entry(policy.is_suspect(self._ledger.charges(key)), key, self._group(key))

    def _log(self, attempt: Attempt) -> structlog.typing.FilteringBoundLogger:
        sample = self._ledger.sample(attempt.key).id
        bound: structlog.typing.FilteringBoundLogger = log.bind(
            sample=sample, epoch=attempt.key.epoch, attempt=attempt.id
        )
        return bound


def _add_figures(sample: Json, sandbox: Sandbox) -> None:
    logged = sample.get("metadata", {}).get("evalrun", {}).get("services", {})
    for status in sandbox.services:
        if status.name in logged:
            logged[status.name] |= resources.describe(status, sandbox.usage)
