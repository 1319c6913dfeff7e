"""Decides which attempts to end, to start and to hand to a worker. Each pass looks at how things stand now."""

import math
import time
from collections import Counter, defaultdict, deque

from evalrun.api.control import Problem
from evalrun.api.run import Sandbox as SandboxSettings
from evalrun.api.sandbox import FOREIGN_POLICY
from evalrun.api.status import Wait
from evalrun.recorder import policy, proof
from evalrun.recorder.attempts import Attempt, Attempts
from evalrun.recorder.backlog import Group
from evalrun.recorder.crew import LEASE_SECONDS, Crew
from evalrun.recorder.deadlock import Deadlock
from evalrun.recorder.ledger import Ledger
from evalrun.recorder.policy import Charge

MAX_SPARES = 64
SPARE_SECONDS = 120
"""As many sandboxes are started ahead as were taken in this long, and a surplus one goes after idling as long."""
FAILING_SECONDS = 300
"""A pull that is only slow gets the whole start timeout. One that keeps failing is most often a misspelt name."""
_FAILING = ("ImagePull", "AdmissionRefused")
_PASSING = ("Quota", "ApiUnavailable", FOREIGN_POLICY, proof.INCOMPLETE)
MAX_STUCK = 256
"""Beyond `concurrency`, how many sandboxes may be waiting on the cluster before no more are asked for."""


class Dispatcher:
    def __init__(self, ledger: Ledger, attempts: Attempts, crew: Crew, settings: SandboxSettings) -> None:
        self._ledger = ledger
        self._attempts = attempts
        self._crew = crew
        self._settings = settings
        self._deadlock = Deadlock(ledger)
        self._recent_claims: deque[float] = deque(maxlen=MAX_SPARES)

    def check(self) -> None:
        """End each attempt whose sandbox or worker has let it down."""
        live = self._open()
        load = Counter(attempt.worker for attempt in live)
        holding_room = any(attempt.worker and attempt.sandbox for attempt in live)
        for attempt in live:
            if attempt.worker:
                self._check_worker(attempt, attempt.worker, alone=load[attempt.worker] == 1)
            if attempt.id in self._attempts.live:
                self._check_sandbox(attempt, holding_room)

    def stop(self, cause: Problem, log: int | None = None) -> None:
        for attempt in self._open():
            if log in (None, attempt.key.log):
                self._attempts.lose(attempt, cause, None)

    def advance(self, concurrency: int) -> None:
        now = time.monotonic()
        for attempt in self._deadlock.in_the_way(self._open(), now):
            self._attempts.lose(attempt, Problem(reason="Surplus", message="another sandbox needs its room"), None)
        if not self._deadlock.holds_back(now):
            self._start(concurrency)
        self._assign(concurrency)

    def waiting(self) -> list[Wait]:
        waits: dict[str, Wait] = {}
        for attempt in self._attempts.live.values():
            if attempt.sandbox and (cause := attempt.sandbox.waiting):
                wait = waits.setdefault(cause.reason, Wait(reason=cause.reason, message=self._explain(cause), count=0))
                wait.count += 1
        return sorted(waits.values(), key=lambda wait: wait.reason)

    def _open(self) -> list[Attempt]:
        return [attempt for attempt in self._attempts.live.values() if not attempt.ending]

    def _check_worker(self, attempt: Attempt, uid: str, alone: bool) -> None:
        if lost := self._crew.lost.get(uid):
            charge = Charge.FAULT if not lost.own_fault else Charge.LONE_CRASH if alone else Charge.CRASH
            reason = lost.reason if lost.reason.startswith("Worker") else f"Worker{lost.reason}"
            self._attempts.lose(attempt, Problem(reason=reason, message=lost.message), charge)
        elif not self._crew.exists(uid):
            self._attempts.lose(attempt, Problem(reason="WorkerDeleted", message="its worker is gone"), Charge.FAULT)
        elif self._crew[uid].expired:
            cause = Problem(reason="LeaseExpired", message=f"its worker was silent for {LEASE_SECONDS} s")
            self._attempts.lose(attempt, cause, Charge.FAULT)

    def _check_sandbox(self, attempt: Attempt, holding_room: bool) -> None:
        sandbox, shape = attempt.sandbox, attempt.group.shape
        if not sandbox or not shape:
            return
        if sandbox.fault:
            if sandbox.refused:
                self._condemn(shape, sandbox.fault)
            self._attempts.fault(attempt, sandbox.fault)
        elif not attempt.worker and (ended := next((each for each in sandbox.services if each.ended), None)):
            message = f"pod {ended.pod} ended before its sample began: {ended.ended}"
            self._attempts.fault(attempt, Problem(reason="StartError", message=message))
        elif sandbox.ready or attempt.worker:
            self._ledger.started_shapes.add(shape)
            self._attempts.hopeless.pop(shape, None)
        elif shape in self._attempts.hopeless:
            self._attempts.lose(attempt, self._attempts.hopeless[shape], None)
        elif cause := self._overdue(attempt, sandbox.waiting, holding_room):
            self._condemn(shape, cause)
            self._attempts.fault(attempt, cause)

    def _condemn(self, shape: str, cause: Problem) -> None:
        if shape not in self._ledger.started_shapes:
            self._attempts.hopeless[shape] = cause

    def _overdue(self, attempt: Attempt, cause: Problem | None, holding_room: bool) -> Problem | None:
        now, limit = time.monotonic(), self._settings.start_timeout_seconds
        if cause and _is_turn_taking(cause, holding_room):
            attempt.since, attempt.failing_since = now, None
        since = attempt.since
        if cause and cause.reason in _FAILING:
            since = attempt.failing_since = attempt.failing_since or now
            limit = min(limit, FAILING_SECONDS)
        if now - since <= limit:
            return None
        cause = cause or Problem(reason="StartTimeout", message="its pods never came up")
        return Problem(reason=cause.reason, message=f"not started in {limit} s: {self._explain(cause)}")

    def _explain(self, cause: Problem) -> str:
        repository = self._settings.images.repository
        if cause.reason == "ImagePull" and repository and repository in cause.message:
            return f"{cause.message}; build and push it with `evalrun images build FILE`"
        return cause.message

    def _start(self, concurrency: int) -> None:
        """Keep enough sandboxes coming. Those that wait on the cluster hold up only others of their own shape."""
        now = time.monotonic()
        while self._recent_claims and self._recent_claims[0] < now - SPARE_SECONDS:
            self._recent_claims.popleft()
        live = list(self._attempts.live.values())
        stuck = sum(1 for attempt in live if attempt.sandbox and attempt.sandbox.waiting)
        window = concurrency + min(concurrency, max(1, len(self._recent_claims)))
        by_shape = Counter(attempt.group.shape for attempt in live)
        by_log = Counter(attempt.key.log for attempt in live)

        def held_up(group: Group) -> bool:
            log = self._ledger.logs[group.log]
            if log.ending or by_log[group.log] >= 2 * (log.plan.max_samples or math.inf):
                return True
            return by_shape[group.shape] >= window

        room = window - len(live) + min(stuck, concurrency + MAX_STUCK)
        idle = (each for each in reversed(live) if each.ready and not each.worker and not each.ending)
        for attempt in [each for each in idle if now - each.since > SPARE_SECONDS][: max(0, -room)]:
            self._attempts.lose(attempt, Problem(reason="Surplus", message="not needed soon"), None)
        while room > 0 and (key := self._attempts.backlog.take(held_up)):
            by_shape[self._attempts.start(key).group.shape] += 1
            by_log[key.log] += 1
            room -= 1

    def _assign(self, concurrency: int) -> None:
        running = [attempt for attempt in self._attempts.live.values() if attempt.worker]
        free = concurrency - len(running)
        workers = [worker.uid for worker in self._crew.available()]
        if free <= 0 or not workers:
            return
        by_log = Counter(attempt.key.log for attempt in running)
        load = Counter(attempt.worker for attempt in running)
        capacity: dict[str | None, int] = defaultdict(lambda: math.ceil(concurrency / self._crew.wanted))
        for attempt in running:
            capacity[attempt.worker] = min(capacity[attempt.worker], self._company(attempt, concurrency))
        for attempt in self._open():
            limit = self._ledger.logs[attempt.key.log].plan.max_samples or math.inf
            if concurrency == 1 and _is_nearly_ready(attempt):
                return  # One at a time means in the dataset's order, which a scripted model may rely on.
            if attempt.worker or not attempt.ready or by_log[attempt.key.log] >= limit:
                continue
            company = self._company(attempt, concurrency)
            fitting = [uid for uid in workers if load[uid] < min(capacity[uid], company)]
            if not fitting:
                if company < concurrency:
                    capacity[workers[0]] = 0  # Let one worker empty, or a suspect would wait for ever.
                continue
            worker = min(fitting, key=load.__getitem__)
            self._attempts.assign(attempt, worker)
            self._recent_claims.append(time.monotonic())
            capacity[worker] = min(capacity[worker], company)
            load[worker] += 1
            by_log[attempt.key.log] += 1
            if not (free := free - 1):
                return

    def _company(self, attempt: Attempt, concurrency: int) -> int:
        return policy.company(self._ledger.charges(attempt.key), concurrency)


def _is_nearly_ready(attempt: Attempt) -> bool:
    sandbox = attempt.sandbox
    return bool(sandbox and not sandbox.ready and not sandbox.waiting and time.monotonic() - attempt.since < 15)


def _is_turn_taking(cause: Problem, holding_room: bool) -> bool:
    """Waiting for what holds up every sandbox, or for room that the run's own samples hold, is no failure to start."""
    return cause.reason in _PASSING or (cause.reason == "Unschedulable" and holding_room)
