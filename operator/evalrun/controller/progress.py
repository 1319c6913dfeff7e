"""An EvalRun's status, from its recorder's report and what is in its way. Pure."""

import math
from dataclasses import replace

from evalrun import kube
from evalrun.api import names
from evalrun.api.control import Problem, Report, Stop
from evalrun.api.core import Condition
from evalrun.api.resources import IMMUTABLE_FIELDS
from evalrun.api.run import EvalRunSpec
from evalrun.api.sandbox import FOREIGN_POLICY
from evalrun.api.status import EvalRunStatus, Phase
from evalrun.controller import diagnose
from evalrun.controller.diagnose import Trouble
from evalrun.controller.observe import Pod, seconds, timestamp

_ENDINGS = {"succeeded": Phase.SUCCEEDED, "failed": Phase.FAILED, "cancelled": Phase.CANCELLED}
_STOPPED = {"suspend": Phase.SUSPENDED, "cancel": Phase.CANCELLED, "fail": Phase.FAILED}
_BINDING_SECONDS = 5
_CONTACT_SECONDS = 30
LASTING_SECONDS = 45
"""By then the kubelet has tried a pull three times."""


def wanted_stop(spec: EvalRunSpec, status: EvalRunStatus, deleted: bool, now: float) -> Stop | None:
    if deleted:
        return Stop(action="cancel", reason="Deleted", message="the EvalRun was deleted")
    if spec.cancel:
        return Stop(action="cancel", reason="Cancelled", message="spec.cancel was set")
    if spec.deadline_seconds and status.started_at and now >= seconds(status.started_at) + spec.deadline_seconds:
        return overdue(spec.deadline_seconds)
    if spec.suspend:
        return Stop(action="suspend", reason="Suspended", message="spec.suspend is set")
    return None


def why_no_retry(spec: EvalRunSpec, status: EvalRunStatus, now: float) -> str | None:
    """What would stop the run again at once."""
    stop = wanted_stop(spec, status, False, now)
    return stop.message if stop and stop.action != "suspend" else None


def overdue(deadline_seconds: int) -> Stop:
    return Stop(action="fail", reason="DeadlineExceeded", message=f"the run didn't finish within {deadline_seconds} s")


def drift(frozen: EvalRunSpec, current: EvalRunSpec) -> Problem | None:
    """A change that the API server let through, although the run can't follow it."""
    before, after = frozen.dump(), current.dump()
    if changed := [name for name in IMMUTABLE_FIELDS if before[name] != after[name]]:
        return Problem(reason="SpecChanged", message=f"the run ignores the change to {', '.join(changed)}")
    return None


def pod_trouble(pods: list[Pod], claim: kube.Object, now: float) -> Trouble | None:
    """The worst reason for which a recorder or worker isn't starting."""
    found = []
    for pod in pods:
        if pod.unschedulable and now - pod.created < _BINDING_SECONDS:
            continue  # Any pod is, until its volume is bound.
        unbound = "unbound immediate PersistentVolumeClaims" in (pod.unschedulable or "")
        found.append(_volume_trouble(claim) if unbound and pod.role == "recorder" else diagnose.obstacle(pod))
    return max(filter(None, found), key=lambda trouble: trouble.stalled, default=None)


def cut_off(recorder: Pod, unheard: list[Pod], address: str, now: float) -> Trouble | None:
    """A worker that has had time to reach its recorder, and hasn't."""
    for worker in unheard:
        if all(now - (pod.container(pod.role).started or now) > _CONTACT_SECONDS for pod in (recorder, worker)):
            message = (
                f"pod {worker.name} hasn't reached the recorder at {address}, port {names.RECORDER_PORT}, "
                f"for {_CONTACT_SECONDS} s: does a NetworkPolicy deny its egress?"
            )
            return Trouble("RecorderUnreachable", message, stalled=True)
    return None


def weighed(trouble: Trouble | None, lasted: float, working: bool) -> tuple[Trouble | None, Problem | None]:
    """As the run's headline, or as a degradation. GitOps takes `Stalled` for a failure, so that is the last resort."""
    if trouble is None or not trouble.stalled:
        return trouble, None
    if working:
        return None, Problem(reason=trouble.reason, message=trouble.message)
    return replace(trouble, stalled=not trouble.passing or lasted >= LASTING_SECONDS), None


def _volume_trouble(claim: kube.Object) -> Trouble:
    name = claim["metadata"]["name"]
    if storage_class := claim["spec"].get("storageClassName"):
        return Trouble("VolumeUnbound", f"StorageClass {storage_class} has not provided the volume {name}")
    message = (
        f"the cluster has no default StorageClass for the volume {name}: mark one as the default, "
        "or name one in the chart's storage.className or the run's spec.storage.className and start a new run"
    )
    return Trouble("NoStorageClass", message, stalled=True)


def advanced(
    previous: EvalRunStatus,
    report: Report | None,
    stop: Stop | None,
    trouble: Trouble | None,
    degraded: Problem | None,
    now: float,
) -> EvalRunStatus:
    """`report` must be the answer to an instruction with this `stop`, if it is to end the run."""
    status = _with_report(previous, report) if report else previous
    if report and report.state in _ENDINGS:
        ending = _ENDINGS[report.state]
        fallback = Problem(reason=ending.value, message=_tally(status))
        status = status.model_copy(update={"volume": None}) if report.uploaded else status
        return settled(status, ending, report.outcome or fallback, now, report.degraded or degraded)
    if report and report.state == "suspended" and stop and stop.action == "suspend":
        return settled(status, Phase.SUSPENDED, stop, now, report.degraded or degraded)
    if trouble and trouble.ends:
        return settled(status, trouble.ends, trouble, now)

    running = previous.phase is Phase.RUNNING or (report is not None and report.state in ("running", "finishing"))
    status = status.model_copy(update={"phase": Phase.RUNNING if running else Phase.PENDING, "finished_at": None})
    degraded = (report.degraded if report else _degradation(previous)) or degraded
    return _with_conditions(status, trouble or _activity(status, report, stop), degraded, now)


def stopped(previous: EvalRunStatus, stop: Stop, now: float) -> EvalRunStatus:
    """For a run that stops without its recorder."""
    return settled(previous, _STOPPED[stop.action], stop, now)


def settled(
    previous: EvalRunStatus, phase: Phase, cause: Problem | Trouble, now: float, degraded: Problem | None = None
) -> EvalRunStatus:
    """Finished or suspended."""
    update = {
        "phase": phase,
        "samples": previous.samples.model_copy(update={"running": 0}),
        "waiting": [],
        "finished_at": timestamp(now) if phase.finished else None,
    }
    headline = Trouble(cause.reason, cause.message, stalled=phase in (Phase.FAILED, Phase.CANCELLED))
    return _with_conditions(previous.model_copy(update=update), headline, degraded, now)


def reopened(previous: EvalRunStatus, retry: str, now: float) -> EvalRunStatus:
    status = previous.model_copy(update={"phase": Phase.PENDING, "finished_at": None, "last_retry": retry})
    return _with_conditions(status, Trouble("Retrying", "running the errored samples again"), None, now)


def at_generation(status: EvalRunStatus, generation: int) -> EvalRunStatus:
    update = {"observed_generation": generation}
    return status.model_copy(
        update={**update, "conditions": [each.model_copy(update=update) for each in status.conditions]}
    )


def milestones(status: EvalRunStatus) -> tuple[object, ...]:
    """What is worth writing at once. Any other change is progress, and can wait."""
    conditions = [(each.type, each.status, each.reason) for each in status.conditions]
    return status.phase, status.observed_generation, status.volume, status.last_retry, conditions


def condition(status: EvalRunStatus, kind: str) -> Condition | None:
    return next((each for each in status.conditions if each.type == kind), None)


def _with_report(previous: EvalRunStatus, report: Report) -> EvalRunStatus:
    if report.state == "loading" and not report.samples.total:
        return previous
    results = [
        result.model_copy(update={"metrics": {k: v for k, v in result.metrics.items() if math.isfinite(v)}})
        for result in report.results
    ]
    copied = {
        name: getattr(report, name) for name in ("samples", "tokens", "spent_tokens", "killed", "waiting", "faults")
    }
    return previous.model_copy(update={**copied, "results": results})


def _activity(status: EvalRunStatus, report: Report | None, stop: Stop | None) -> Trouble:
    if stop:
        return Trouble("Stopping", stop.message)
    if status.phase is Phase.PENDING:
        return Trouble("Loading", "loading the tasks") if report else Trouble("Starting", "starting the pods")
    if report and report.state == "finishing":
        return Trouble("Finishing", _tally(status))
    if opened := next((each for each in status.waiting if each.reason == FOREIGN_POLICY), None):
        return Trouble(opened.reason, opened.message, stalled=True)
    waits = [f"{each.count} waiting for {each.reason}: {each.message}" for each in status.waiting[:1]]
    return Trouble("Running", "; ".join([_tally(status), *waits]))


def _tally(status: EvalRunStatus) -> str:
    samples = status.samples
    return f"{samples.completed} of {samples.total} samples completed" + (
        f", {samples.errored} errored" if samples.errored else ""
    )


def _degradation(status: EvalRunStatus) -> Problem | None:
    held = condition(status, "Degraded")
    return Problem(reason=held.reason, message=held.message) if held and held.status == "True" else None


def _with_conditions(status: EvalRunStatus, headline: Trouble, degraded: Problem | None, now: float) -> EvalRunStatus:
    def one(kind: str, holds: bool, reason: str, message: str) -> Condition:
        old = condition(status, kind)
        return Condition(
            type=kind,
            status="True" if holds else "False",
            reason=reason,
            message=message[:4096],
            last_transition_time=old.last_transition_time if old and old.status == str(holds) else timestamp(now),
        )

    def headed(kind: str, holds: bool) -> Condition:
        return one(kind, holds, headline.reason, headline.message if holds or kind == "Ready" else "")

    conditions = [
        headed("Ready", status.phase is Phase.SUCCEEDED),
        headed("Reconciling", status.phase in (Phase.PENDING, Phase.RUNNING) and not headline.stalled),
        headed("Stalled", headline.stalled),
        headed("Finished", status.phase.finished),
        one("Degraded", True, degraded.reason, degraded.message) if degraded else one("Degraded", False, "Healthy", ""),
    ]
    return status.model_copy(update={"conditions": conditions})
