"""The EvalRun reconciler."""

import time
from dataclasses import dataclass

import aiohttp
import structlog
from pydantic import ValidationError

from evalrun import kube
from evalrun.api import names
from evalrun.api.control import Instruction, Report, Stop
from evalrun.api.names import Role
from evalrun.api.status import EvalRunStatus, Phase
from evalrun.controller import diagnose, metrics, progress
from evalrun.controller.cluster import Cluster, together
from evalrun.controller.crew import Crew, is_over, is_up
from evalrun.controller.diagnose import BlockedError, Trouble
from evalrun.controller.foundation import Foundation, Foundations
from evalrun.controller.link import Link
from evalrun.controller.manifests import run as manifests
from evalrun.controller.observe import Pod, Run, RunRef, timestamp

FINALIZER = f"{names.GROUP}/compact"
"""Held until the run has finished and its pods are gone."""

_TICK = 1.0
_RECHECK_SECONDS = 5
_CALM_RECHECK_SECONDS = 15
"""Between looks at what a run owns while all its pods are up. A deleted Service is back before a lease runs out."""
_UNREACHABLE_SECONDS = 20
_STOP_PATIENCE_SECONDS = 90
_CALM = ("Starting", "Loading", "Running", "Finishing", "Stopping", "Suspended", "Retrying", "Succeeded")


@dataclass
class _Memory:
    crew: Crew
    link: Link | None = None
    written: float = 0
    last_pass: float = 0
    stop_stuck_for: float = 0
    trouble: tuple[str | None, float] = None, 0
    """The reason that is in the way, and since when."""


class Runs:
    def __init__(self, cluster: Cluster, foundations: Foundations, session: aiohttp.ClientSession) -> None:
        self._cluster, self._foundations, self._session = cluster, foundations, session
        self._memories: dict[RunRef, _Memory] = {}

    async def reconcile(self, ref: RunRef) -> float | None:
        structlog.contextvars.bind_contextvars(namespace=ref.namespace, run=ref.name)
        run = await self._cluster.find_run(ref)
        if run is None:  # If its finalizer was removed by hand, what the volume shelters is still there.
            if not await self._vacate(ref):
                return _TICK
            await self._foundations.clear(ref)
            return None
        if run.status.phase.finished:
            return await self._wind_up(run)
        try:
            stop = progress.wanted_stop(run.spec, run.status, run.deleted is not None, time.time())
        except ValidationError as error:
            await self._write(run, progress.settled(run.status, Phase.FAILED, diagnose.invalid(error), time.time()))
            return None
        if FINALIZER not in run.finalizers and not run.deleted:
            run = await self._cluster.set_finalizer(self._cluster.runs, run, FINALIZER, held=True)
        if run.status.phase is Phase.SUSPENDED:
            if not await self._vacate(ref):
                return _TICK
            if stop and stop.action == "suspend":
                await self._write(run, run.status)
                return _RECHECK_SECONDS if run.spec.deadline_seconds else None
        await self._drive(run, stop, self._memories.setdefault(ref, _Memory(Crew(ref))))
        return _TICK

    async def _drive(self, run: Run, stop: Stop | None, memory: _Memory) -> None:
        now = time.time()
        recorder = next((pod for pod in self._cluster.crew(run.ref, Role.RECORDER) if is_up(pod, now)), None)
        if memory.link and (recorder is None or recorder.uid != memory.link.pod_uid):
            memory.link.close()
            memory.link = None
        if stop is None:
            memory.stop_stuck_for = 0
        elif self._out_of_patience(run, memory, now) or (recorder is None and not run.status.samples.total):
            await self._write(run, progress.stopped(run.status, stop, now))
            return

        drift, working = None, self._working(run, recorder, memory.link, now)
        try:
            foundation, damage = await self._maintain(run, stop, memory, calm=working >= run.spec.workers)
            if run.status.volume is None:  # Before any pod, so that a volume that status doesn't name is empty.
                begun = {"volume": names.volume_name(run.uid), "started_at": timestamp(now), "last_retry": run.retry}
                run = await self._write(
                    run, progress.advanced(run.status.model_copy(update=begun), None, stop, None, None, now)
                )
            drift = progress.drift(foundation.context.spec, run.spec)
            pods = await self._tend(run, stop, foundation, recorder, memory)
            trouble = damage or foundation.trouble or pods
        except BlockedError as blocked:
            trouble = blocked.trouble
        except kube.ApiError as error:
            if error.status in (0, 404, 409):
                raise
            trouble = diagnose.refusal(error)

        if (reason := trouble.reason if trouble else None) != memory.trouble[0]:
            memory.trouble = reason, now
        trouble, degraded = progress.weighed(trouble, now - memory.trouble[1], working > 0)
        report = _current_report(run, stop, memory.link)
        status = progress.advanced(run.status, report, stop, trouble, degraded or drift, now)
        status = progress.at_generation(status, run.generation)
        urgent = progress.milestones(status) != progress.milestones(run.status)
        if status != run.status and (urgent or now - memory.written >= _TICK):
            memory.written = now
            await self._write(run, status)

    def _working(self, run: Run, recorder: Pod | None, link: Link | None, now: float) -> int:
        """How many workers are up and in touch with the recorder."""
        if not (recorder and link and link.report):
            return 0
        workers = self._cluster.crew(run.ref, Role.WORKER)
        return sum(is_up(pod, now) and pod.uid not in link.report.unheard_workers for pod in workers)

    async def _maintain(
        self, run: Run, stop: Stop | None, memory: _Memory, *, calm: bool
    ) -> tuple[Foundation, Trouble | None]:
        """A refusal to put something back is reported, and doesn't keep the run's pods from being tended."""
        if (foundation := self._foundations.get(run.ref)) is None:
            return await self._lay_again(run, stop, None), None
        # A foreground deletion takes the ConfigMaps, and only a new recorder would miss them.
        needless = run.deleted and memory.link
        try:
            await self._foundations.close(foundation.context, foundation.owners)
            if not needless and time.time() - foundation.checked > (
                _CALM_RECHECK_SECONDS if calm else _RECHECK_SECONDS
            ):
                foundation = await self._lay_again(run, stop, foundation)
        except kube.ApiError as error:
            return foundation, None if error.transient else diagnose.refusal(error)
        return foundation, None

    async def _lay_again(self, run: Run, stop: Stop | None, old: Foundation | None) -> Foundation:
        new = await self._foundations.lay(run, with_source=stop is None)
        if old and old.claim["spec"].get("storageClassName") != new.claim["spec"].get("storageClassName"):
            # The cluster now has a default class, but the scheduler would take minutes to look at the pod again.
            recorders = self._cluster.crew(run.ref, Role.RECORDER)
            await together(self._cluster.remove(pod) for pod in recorders if pod.unschedulable)
        return new

    def _out_of_patience(self, run: Run, memory: _Memory, now: float) -> bool:
        """Whether to stop without the recorder. The volume keeps the buffer."""
        link = memory.link
        stuck = not link or not link.report or link.failing_since or (run.deleted and link.report.degraded)
        if stuck and memory.last_pass:
            memory.stop_stuck_for += min(now - memory.last_pass, _RECHECK_SECONDS)
        memory.last_pass = now
        return memory.stop_stuck_for > _STOP_PATIENCE_SECONDS

    async def _tend(
        self, run: Run, stop: Stop | None, foundation: Foundation, recorder: Pod | None, memory: _Memory
    ) -> Trouble | None:
        """Create and delete pods, and instruct the recorder."""
        cluster, context, crew, now = self._cluster, foundation.context, memory.crew, time.time()
        if recorder and recorder.address and not memory.link:
            ref = run.ref
            memory.link = Link(
                self._session, recorder.uid, recorder.address, foundation.tls, lambda: cluster.run_queue.wake(ref)
            )
        link = memory.link
        recorders, workers = cluster.crew(run.ref, Role.RECORDER), cluster.crew(run.ref, Role.WORKER)
        told = [each.uid for each in link.answered.lost_workers] if link and link.answered else []
        report = _current_report(run, stop, link)
        silent = report.unresponsive_workers if report else []
        plan = crew.plan([*recorders, *workers], _workers_wanted(run, stop, report), now, told=told, silent=silent)
        if link:
            link.instruct(
                Instruction(
                    concurrency=run.spec.concurrency,
                    workers=run.spec.workers,
                    live_workers=sorted(crew.live),
                    lost_workers=list(crew.lost.values()),
                    stop=stop,
                    retry=run.status.last_retry,
                )
            )
        for lost in plan.newly_lost:
            metrics.FAULTS.labels(Role.WORKER, lost.reason).inc()
            # Its last output may hold a key, so it is not repeated here.
            await cluster.announce(run.ref, "WorkerLost", f"a worker was lost: {lost.reason}", warning=True)
        await together(map(cluster.remove, plan.remove))
        if plan.start_recorder:  # First, in case the quota has room for only one.
            await cluster.ensure_pod(run.namespace, manifests.recorder(context, foundation.owners))
        address = foundation.recorder_address
        starting = (manifests.worker(context, foundation.owners, index, address) for index in plan.start_workers)
        await together(cluster.ensure_pod(run.namespace, manifest) for manifest in starting)

        if link and link.report:
            crew.crash = None
        if link and link.failing_since and now - link.failing_since > _UNREACHABLE_SECONDS:
            return Trouble("RecorderUnreachable", f"the operator can't reach the recorder: {link.failure}")
        pods = [pod for pod in (*recorders, *workers) if not is_over(pod, now) and pod not in plan.remove]
        unheard = [pod for pod in pods if report and pod.uid in report.unheard_workers]
        cut_off = progress.cut_off(recorder, unheard, address, now) if recorder else None
        return progress.pod_trouble(pods, foundation.claim, now) or crew.crash or cut_off

    async def _wind_up(self, run: Run) -> float | None:
        cluster, status = self._cluster, run.status
        if FINALIZER in run.finalizers:
            # In a namespace that is being deleted, our own rights may be the next thing to go.
            if not any(each.reason == "NamespaceTerminating" for each in status.conditions):
                if not await self._vacate(run.ref):
                    return 0.25
                await self._foundations.clear(run.ref)
                if status.volume is None:
                    await cluster.api.delete(kube.VOLUME_CLAIM, run.namespace, names.volume_name(run.uid))
            run = await cluster.set_finalizer(cluster.runs, run, FINALIZER, held=False)
        if run.deleted:
            return None
        if run.retry is None or run.retry == status.last_retry:
            await self._write(run, status)
        elif why_not := await self._why_no_retry(run):
            await self._write(run, status.model_copy(update={"last_retry": run.retry}))
            await cluster.announce(run.ref, "RetryIgnored", why_not, warning=True)
        else:
            await self._write(run, progress.reopened(status, run.retry, time.time()))
        return None

    async def _why_no_retry(self, run: Run) -> str | None:
        volume = run.status.volume
        if volume is None or not await self._cluster.api.get(kube.VOLUME_CLAIM, run.namespace, volume):
            return "the run has no volume, and so nothing to run again"
        return progress.why_no_retry(run.spec, run.status, time.time())

    async def _vacate(self, ref: RunRef) -> bool:
        """Delete the run's sandboxes and pods. True once all are gone."""
        cluster = self._cluster
        self._foundations.forget(ref)
        if (memory := self._memories.pop(ref, None)) and memory.link:
            memory.link.close()
        sandboxes = cluster.sandboxes.group(ref)
        await together(
            cluster.api.delete(kube.EVAL_SANDBOX, each.namespace, each.name, uid=each.uid, foreground=True)
            for each in sandboxes
            if not each.deleted
        )
        pods = [pod for role in (Role.RECORDER, Role.WORKER, Role.SANDBOX) for pod in cluster.crew(ref, role)]
        owners = {each.ref for each in sandboxes}
        await together(cluster.remove(pod) for pod in pods if pod.sandbox not in owners)
        return not (sandboxes or pods)

    async def _write(self, run: Run, status: EvalRunStatus) -> Run:
        """Write the status if it differs, and only then post Events."""
        status = progress.at_generation(status, run.generation)
        if status == run.status:
            return run
        written = await self._cluster.write_status(self._cluster.runs, run, status)
        for kind in ("Ready", "Degraded"):
            old, new = progress.condition(run.status, kind), progress.condition(status, kind)
            if new and new.message and (old is None or old.reason != new.reason):
                await self._cluster.announce(run.ref, new.reason, new.message, warning=new.reason not in _CALM)
        return written


def _current_report(run: Run, stop: Stop | None, link: Link | None) -> Report | None:
    """The last report, unless it tells of an end that the recorder reached under other instructions."""
    if link is None or link.report is None or link.answered is None:
        return None
    if link.report.state in ("loading", "running", "finishing"):
        return link.report
    if link.report.state == "suspended":
        return link.report if stop and link.answered.stop == stop else None
    return link.report if link.report.retry == run.status.last_retry else None


def _workers_wanted(run: Run, stop: Stop | None, report: Report | None) -> int | None:
    if stop or (report and not report.wants_workers):
        return 0
    return run.spec.workers if report or run.status.phase is not Phase.RUNNING else None
