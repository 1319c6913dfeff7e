"""The life of a run: it follows the operator's instruction, ends each log when its time has come, and reports."""

import asyncio
import contextlib
import ssl
import time
from collections import Counter
from collections.abc import AsyncIterator
from pathlib import Path

from evalrun.api.control import Instruction, Problem, Report, RunConfig, Stop
from evalrun.api.status import SampleCounts
from evalrun.api.wire import Json, Summary
from evalrun.recorder import gates, policy, proof, records
from evalrun.recorder.attempts import Attempts
from evalrun.recorder.backend import Backend
from evalrun.recorder.buffer import FILE_NAME, open_buffer
from evalrun.recorder.crew import Crew
from evalrun.recorder.dispatch import Dispatcher
from evalrun.recorder.fleet import Fleet
from evalrun.recorder.ledger import Ledger, Log
from evalrun.recorder.publish import Publisher
from evalrun.recorder.sandbox import Surroundings
from evalrun.recorder.waiting import Signal, background_tasks

PARTIAL_METRICS_SECONDS = 20
"""How long a cancelled log waits for a worker to compute its metrics."""
MAX_MESSAGE = 4000
LONG_POLL_SECONDS = 20


class Run:
    def __init__(
        self, config: RunConfig, ledger: Ledger, backend: Backend, tls: ssl.SSLContext, tasks: asyncio.TaskGroup
    ) -> None:
        self.config = config
        self.ledger = ledger
        self.backend = backend
        self.changed = Signal()
        """Notified after each pass."""
        self._wanted = asyncio.Event()
        self.wake = self._wanted.set
        self.crew = Crew()
        self.fleet = Fleet(Surroundings(backend, ledger, tls, self.wake), tasks, config.spec.sandbox.keep_on_failure)
        self.attempts = Attempts(ledger, self.fleet, tasks, config.spec.sandbox.resources)
        self._dispatcher = Dispatcher(ledger, self.attempts, self.crew, config.spec.sandbox)
        self._publisher = Publisher(config, ledger, tasks, self.wake)
        self._instruction: Instruction | None = None
        self._stopped_at = time.monotonic()
        self._reported = Report(revision=time.time_ns() // 1000, state="loading")
        tasks.create_task(self._keep_passing())

    @property
    def stop(self) -> Stop | None:
        """Cancelling and failing are for good. Suspending lasts while it is asked for."""
        if final := self.ledger.facts.get("stop"):
            return Stop.model_validate_json(final)
        return self._instruction.stop if self._instruction else None

    def fail(self, cause: Problem) -> None:
        self._stop_for_good(Stop(action="fail", reason=cause.reason, message=cause.message))

    def unsummarized(self) -> list[Log]:
        return [log for log in self.ledger.logs if log.ending and log.results is None]

    async def sync(self, instruction: Instruction) -> Report:
        """Answers when there is news, which for mere progress is at most once a second."""
        self._follow(instruction)
        self._pass()
        for _ in range(LONG_POLL_SECONDS):
            if instruction.seen != self._reported.revision:
                break
            await self.changed.until(lambda: self._state() != self._reported.state, 1)
            self.report()
        report = self.report()
        if not self.ledger.buffer.problem:
            await asyncio.wait([self.ledger.buffer.write()], timeout=5)
        return report

    def report(self) -> Report:
        logs, state = self.ledger.logs, self._state()
        report = Report.model_validate(
            {
                "revision": self._reported.revision,
                "state": state,
                "outcome": self._outcome() if state in ("failed", "cancelled") else None,
                "degraded": self._degradation(),
                "wants_workers": self._wants_workers(),
                "unresponsive_workers": self.crew.unresponsive(),
                "unheard_workers": self.crew.unheard(),
                "samples": SampleCounts(
                    total=sum(log.total for log in logs),
                    completed=sum(log.counts["completed"] for log in logs),
                    errored=sum(log.counts["errored"] for log in logs),
                    skipped=sum(log.counts["skipped"] for log in logs),
                    running=len(self.ledger.running),
                ),
                "tokens": self.ledger.tokens,
                "spent_tokens": self.ledger.tokens + self.ledger.unscored.tokens,
                "killed": Counter(self.ledger.killed.values()),
                "waiting": self._dispatcher.waiting(),
                "faults": dict(self.ledger.faults),
                "results": self._publisher.results(),
                "uploaded": bool(self.config.spec.logs.url and logs)
                and all(self._publisher.location(log) and not log.left and not log.counts["errored"] for log in logs),
                "retry": self.ledger.facts.get("retry"),
            }
        )
        if report != self._reported:
            report.revision += 1
            self._reported = report
        return report

    def _wants_workers(self) -> bool:
        return any(log.results is None for log in self.ledger.logs) if self.ledger.logs else not self.stop

    def _degradation(self) -> Problem | None:
        workers = self.crew.problem if self._wants_workers() and not self.stop else None
        return self.ledger.buffer.problem or self._publisher.problem or self.fleet.problem or workers

    def _follow(self, instruction: Instruction) -> None:
        self._instruction = instruction
        self.crew.instruct(instruction, busy={running.worker or "" for running in self.ledger.running.values()})
        if instruction.retry not in (None, self.ledger.facts.get("retry")) and not self._publisher.busy:
            self.ledger.remember("retry", instruction.retry)
            self._reopen()
        if instruction.stop and instruction.stop.action != "suspend":
            self._stop_for_good(instruction.stop)

    def _reopen(self) -> None:
        self.ledger.remember("stop", None)
        self.ledger.reopen()
        for log in self.ledger.logs:
            if not log.ending:
                self._publisher.withdraw(log)
        self.crew.forgive()
        self.attempts.hopeless.clear()
        self.attempts.refill()

    def _stop_for_good(self, stop: Stop) -> None:
        self.fleet.release_kept()
        logs = self.ledger.logs
        if "stop" not in self.ledger.facts and not (logs and all(log.results is not None for log in logs)):
            self.ledger.remember("stop", stop.model_dump_json())
            self._stopped_at = time.monotonic()
            self.wake()

    async def _keep_passing(self) -> None:
        last = time.monotonic()
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(1):  # Not `wait_for`, which on Python 3.11 can swallow a cancellation.
                    await self._wanted.wait()
            self._wanted.clear()
            started = time.monotonic()
            self.crew.age(min(started - last, 2))
            last = started
            self._pass()
            # A pass looks at every live attempt, so with many of them passes are spaced out.
            await asyncio.sleep(4 * (time.monotonic() - started))

    def _pass(self) -> None:
        if self._instruction is None:
            return
        faults = (each.sandbox.fault for each in self.attempts.live.values() if each.sandbox and each.sandbox.fault)
        breach = next((fault for fault in faults if fault.reason == proof.NOT_ENFORCED), None)
        if cause := breach or self.crew.hopeless(ever_loaded=bool(self.ledger.logs)):
            self.fail(cause)
        if stop := self.stop:
            self._dispatcher.stop(stop)
            self.fleet.release_kept()
        else:
            self._dispatcher.check()
        for log in self.ledger.logs:
            self._conclude(log, stop)
        if not stop and self._publisher.can_deliver:
            self._dispatcher.advance(self._instruction.concurrency)
        self.changed.notify()

    def _conclude(self, log: Log, stop: Stop | None) -> None:
        """Take a log as far as it can go now: to its end, its metrics, and its file."""
        if self._publisher.location(log):
            return
        final = stop if stop and stop.action != "suspend" else None
        aborted = log.failed and policy.stops_early(log.config)
        if not log.ending:
            if aborted:
                self._dispatcher.stop(
                    Problem(reason="Cancelled", message="other samples' errors ended the task"), log.index
                )
            if (log.left and not aborted and not final) or any(
                a.key.log == log.index for a in self.attempts.live.values()
            ):
                return
            if aborted:
                self.ledger.end_log(log, "error", log.last_error)
            elif not log.left:
                self.ledger.end_log(log, "error" if log.failed else "success")
            elif final and (final.action == "cancel" or final.reason == "DeadlineExceeded"):
                self.ledger.end_log(log, "cancelled")
            elif final:
                self.ledger.end_log(log, "error", records.error(final.reason, final.message))
        if log.results is None:
            out_of_time = time.monotonic() - self._stopped_at > PARTIAL_METRICS_SECONDS
            if final and (out_of_time or not self.crew.available()):
                cause = records.error(final.reason, f"stopped before metrics were computed: {final.message}")
                self.ledger.summarize(Summary(log=log.index, error=cause))
            elif aborted:
                self.ledger.summarize(Summary(log=log.index))
        if log.results is not None and all(each.drained for each in self.attempts.retired.get(log.index, [])):
            self._publisher.publish(log)

    def _state(self) -> str:
        logs, stop = self.ledger.logs, self.stop
        quiet = self.fleet.empty and not self.attempts.live and not self._publisher.busy
        if stop and stop.action == "suspend":
            if not (logs and all(map(self._publisher.location, logs))):
                return "suspended" if quiet else "running" if logs else "loading"
        elif not stop and not (logs and all(log.ending for log in logs)):
            return "running" if logs and self._publisher.can_deliver else "loading"
        if not quiet or self.ledger.buffer.problem or not all(map(self._publisher.location, logs)):
            return "finishing"
        if stop and stop.action == "cancel" and "stop" in self.ledger.facts:
            return "cancelled"
        return "failed" if self._outcome() else "succeeded"

    def _outcome(self) -> Problem | None:
        if (stop := self.stop) and "stop" in self.ledger.facts:
            return Problem(reason=stop.reason, message=stop.message[:MAX_MESSAGE])
        logs = self.ledger.logs
        for log in logs:
            if log.ending and (problem := _failure(log, log.ending)):
                return Problem(reason=problem.reason, message=problem.message[:MAX_MESSAGE])
        missed = "; ".join(miss for gate in self.config.spec.gates for miss in gates.misses(gate, logs))
        return Problem(reason="GateMissed", message=missed[:MAX_MESSAGE]) if missed else None


def _failure(log: Log, ending: Json) -> Problem | None:
    cause = (ending["error"] or log.last_error or {}).get("message")
    where = "{task} on {model}".format_map(log.plan.header["eval"])
    errors = f"{where}: {log.counts['errored']} of {log.total} samples errored; the last: {cause}"
    if ending["status"] == "success":  # As `fail_on_error` allows, even with nothing to show.
        nothing = log.counts["errored"] and not log.counts["completed"]
        return Problem(reason="AllSamplesErrored", message=errors) if nothing else None
    if log.failed:
        return Problem(reason="SampleErrors", message=errors)
    return Problem(reason="MetricsFailed", message=f"{where}: {cause}")


@contextlib.asynccontextmanager
async def open_run(config: RunConfig, folder: Path, backend: Backend, tls: ssl.SSLContext) -> AsyncIterator[Run]:
    """A failure in any background task ends the recorder. The buffer has all that the next one needs."""
    async with open_buffer(folder / FILE_NAME) as buffer:
        ledger = await Ledger.load(buffer)
        ledger.remember("config", config.model_dump_json())
        async with background_tasks() as tasks:
            run = Run(config, ledger, backend, tls, tasks)
            buffer.on_commit = run.wake
            yield run
