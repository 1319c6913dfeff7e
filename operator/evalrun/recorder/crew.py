"""The run's workers and their leases. A worker holds all its attempts under one lease, renewed by heartbeat."""

from collections import Counter
from dataclasses import dataclass

from evalrun.api.control import Instruction, LostWorker, Problem

LEASE_SECONDS = 30
MAX_FAILED_STARTS = 3
MAX_FAILED_RESTARTS = 8
"""Once the tasks have been loaded, a failure to load them is most likely a passing one, and more is at stake."""


@dataclass
class Worker:
    uid: str
    index: int | None = None
    """Known once it has been heard from."""
    loaded: bool = False
    failure: Problem | None = None
    silent: float = 0

    @property
    def expired(self) -> bool:
        return self.silent > LEASE_SECONDS


class Crew:
    def __init__(self) -> None:
        self.wanted = 1
        self.lost: dict[str, LostWorker] = {}
        self._failed_starts: Counter[int | None] = Counter()
        """By index, ends that no sample can be blamed for, since that worker last finished one."""
        self._causes: dict[int | None, Problem] = {}
        """The last of those, until that worker is back."""
        self._workers: dict[str, Worker] = {}
        self._live: set[str] | None = None

    def __getitem__(self, uid: str) -> Worker:
        return self._workers.setdefault(uid, Worker(uid))

    def instruct(self, instruction: Instruction, busy: set[str]) -> None:
        self.wanted = instruction.workers
        if instruction.live_workers is not None:
            self._live = set(instruction.live_workers)
        for worker in instruction.lost_workers:
            if worker.uid not in self.lost and worker.own_fault and worker.uid not in busy:
                cause = Problem(reason="WorkerCrashing", message=f"{worker.reason}: {worker.message}")
                self.fail(self[worker.uid], cause)
            self.lost[worker.uid] = worker

    def fail(self, worker: Worker, cause: Problem) -> None:
        if worker.failure is None:
            worker.failure = self._causes[worker.index] = cause
            self._failed_starts[worker.index] += 1

    def welcome(self, worker: Worker, index: int) -> None:
        worker.index, worker.loaded = index, True
        self._causes.pop(index, None)
        self._causes.pop(None, None)

    def forgive(self, worker: Worker | None = None) -> None:
        """Without a worker, all of them."""
        for index in (worker.index, None) if worker else list(self._failed_starts):
            del self._failed_starts[index]
            self._causes.pop(index, None)

    @property
    def problem(self) -> Problem | None:
        if cause := self._last_cause():
            return Problem(reason="WorkerFailing", message=f"{cause.reason}: {cause.message}")
        return None

    def hopeless(self, ever_loaded: bool) -> Problem | None:
        """Why the run can't go on: no worker is at work, and each has used up its tries."""
        if not (cause := self._last_cause()) or self.available():
            return None
        tries = MAX_FAILED_RESTARTS if ever_loaded and cause.reason != "WorkerCrashing" else MAX_FAILED_STARTS
        unknown = self._failed_starts[None] // self.wanted
        return cause if all(self._failed_starts[index] + unknown >= tries for index in range(self.wanted)) else None

    def age(self, seconds: float) -> None:
        """Time is counted only while the recorder runs, so its own pause expires nobody."""
        for worker in self._workers.values():
            worker.silent += seconds

    def exists(self, uid: str) -> bool:
        return uid not in self.lost and (self._live is None or uid in self._live)

    def available(self) -> list[Worker]:
        """Those that may be given work, by index."""
        ready = [
            worker
            for worker in self._workers.values()
            if worker.loaded and (worker.index or 0) < self.wanted and self.exists(worker.uid) and not worker.expired
        ]
        return sorted(ready, key=lambda worker: worker.index or 0)

    def unheard(self) -> list[str]:
        return sorted(uid for uid in self._live or () if uid not in self._workers or self._workers[uid].index is None)

    def unresponsive(self) -> list[str]:
        """Those that have been silent for long enough that a new pod is the better bet."""
        return [uid for uid, worker in self._workers.items() if self.exists(uid) and worker.silent > 4 * LEASE_SECONDS]

    def _last_cause(self) -> Problem | None:
        return next((cause for index, cause in reversed(self._causes.items()) if (index or 0) < self.wanted), None)
