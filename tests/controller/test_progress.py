import pytest

from evalrun import kube
from evalrun.api.control import Problem, Report
from evalrun.api.status import EvalRunStatus
from evalrun.controller import diagnose, progress
from evalrun.controller.cluster import merge_patch
from evalrun.controller.diagnose import Trouble
from evalrun.controller.observe import timestamp
from tests.controller.objects import NOW, condition, pod, run_spec, waiting

STARTED = EvalRunStatus(volume="evalrun-1", started_at=timestamp(NOW - 100))
MISSED = Problem(reason="GateMissed", message="accuracy 0.5 < 0.8")


def report(state, completed=3, **fields):
    return Report(revision=1, state=state, samples={"total": 10, "completed": completed, "running": 2}, **fields)


def advance(news, previous=STARTED, stop=None, trouble=None, now=NOW):
    return progress.advanced(previous, news, stop, trouble, None, now)


def holding(status):
    return {each.type for each in status.conditions if each.status == "True"}


@pytest.mark.parametrize(
    ("news", "phase", "conditions"),
    [
        (None, "Pending", {"Reconciling"}),
        (report("loading"), "Pending", {"Reconciling"}),
        (report("running"), "Running", {"Reconciling"}),
        (report("finishing", degraded=MISSED), "Running", {"Reconciling", "Degraded"}),
        (report("succeeded"), "Succeeded", {"Ready", "Finished"}),
        (report("failed", outcome=MISSED), "Failed", {"Stalled", "Finished"}),
        (report("cancelled"), "Cancelled", {"Stalled", "Finished"}),
    ],
)
def test_conditions_follow_kstatus(news, phase, conditions):
    status = advance(news)
    assert (status.phase, holding(status)) == (phase, conditions)
    assert (status.finished_at is not None) == ("Finished" in conditions)


def test_a_failure_carries_the_recorders_reason():
    stalled = progress.condition(advance(report("failed", outcome=MISSED)), "Stalled")
    assert (stalled.reason, stalled.message) == (MISSED.reason, MISSED.message)


def test_a_suspended_run_is_neither_ready_nor_failed():
    stop = progress.wanted_stop(run_spec(suspend=True), STARTED, False, NOW)
    status = advance(report("suspended"), stop=stop)
    assert (status.phase, holding(status), status.samples.running) == ("Suspended", set(), 0)


def test_a_stall_ends_by_itself_when_its_cause_does():
    stalled = advance(None, trouble=Trouble("MissingSecret", "no keys", stalled=True))
    assert holding(stalled) == {"Stalled"}
    assert holding(advance(report("running"), stalled)) == {"Reconciling"}


def test_a_restarted_operator_has_nothing_to_write_before_the_recorder_answers():
    running = advance(report("running", degraded=MISSED, faults={"Evicted": 1}))
    assert advance(None, running, now=NOW + 60) == running


def test_progress_is_not_a_milestone():
    before = advance(report("running"))
    after = advance(report("running", completed=4), before, now=NOW + 1)
    assert after != before
    assert progress.milestones(after) == progress.milestones(before)


def test_the_volume_is_given_up_only_by_a_finished_run_whose_logs_are_uploaded():
    assert advance(report("succeeded", uploaded=True)).volume is None
    assert advance(report("finishing", uploaded=True)).volume == "evalrun-1"
    assert advance(report("succeeded")).volume == "evalrun-1"


def test_a_metric_that_json_cannot_hold_is_left_out():
    result = {"task": "t", "model": "m", "log": "l", "status": "success", "metrics": {"a": 1, "b": float("nan")}}
    assert advance(report("succeeded", results=[result])).results[0].metrics == {"a": 1}


@pytest.mark.parametrize(
    ("spec", "deleted", "expected"),
    [
        ({"deadlineSeconds": 101}, False, None),
        ({"deadlineSeconds": 100, "suspend": True}, False, ("fail", "DeadlineExceeded")),
        ({"cancel": True, "suspend": True}, False, ("cancel", "Cancelled")),
        ({"suspend": True}, True, ("cancel", "Deleted")),
    ],
)
def test_an_end_comes_before_a_suspension(spec, deleted, expected):
    stop = progress.wanted_stop(run_spec(**spec), STARTED, deleted, NOW)
    assert (stop and (stop.action, stop.reason)) == expected


def test_a_changed_argument_is_flagged_and_a_changed_concurrency_is_not():
    assert progress.drift(run_spec(), run_spec(concurrency=1)) is None
    assert "tasks" in progress.drift(run_spec(), run_spec(tasks=[{"name": "t.py", "args": {"n": 1}}])).message


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        ('secret "keys" not found', "MissingSecret"),
        ("couldn't find key token in Secret evals/keys", "MissingSecret"),
        ('configmap "settings" not found', "MissingConfigMap"),
    ],
)
def test_a_missing_reference_stalls_the_run(message, reason):
    worker = pod("w", "worker", {"worker": waiting("CreateContainerConfigError", message)})
    assert progress.pod_trouble([worker], {}, NOW) == Trouble(reason, f"pod w: {message}", stalled=True)


def test_a_cluster_with_no_default_storage_class_is_named_as_the_cause():
    unbound = [condition("PodScheduled", "False", "Unschedulable", "pod has unbound immediate PersistentVolumeClaims")]
    recorder, claim = pod("r", "recorder", {}, conditions=unbound, created=NOW), {"metadata": {"name": "v"}, "spec": {}}
    assert progress.pod_trouble([recorder], claim, NOW + 1) is None
    assert progress.pod_trouble([recorder], claim, NOW + 6).reason == "NoStorageClass"


@pytest.mark.parametrize(
    ("status", "message", "reason", "stalled"),
    [
        (403, "exceeded quota: q, requested: pods=1", "Quota", False),
        (429, "too many requests", "Quota", False),
        (403, "failed quota: q: must specify limits.cpu", "AdmissionRefused", True),
        (403, 'error looking up service account a/b: serviceaccount "b" not found', "MissingServiceAccount", True),
        (403, 'error looking up service account: serviceaccount "default" not found', "MissingServiceAccount", False),
        (500, "failed calling webhook", "ApiUnavailable", False),
    ],
)
def test_a_refusal_means_wait_unless_only_the_user_can_help(status, message, reason, stalled):
    trouble = diagnose.refusal(kube.ApiError(status, "", message))
    assert (trouble.reason, trouble.message, trouble.stalled) == (reason, message, stalled)


@pytest.mark.parametrize(
    ("lasted", "working", "stalled", "degraded"),
    [(0, False, False, False), (progress.LASTING_SECONDS, False, True, False), (3600, True, False, True)],
)
def test_a_failing_pull_stalls_a_run_only_once_it_has_lasted_and_no_worker_is_at_work(
    lasted, working, stalled, degraded
):
    pull = diagnose.obstacle(pod("w", "worker", {"worker": waiting("ErrImagePull", "429")}))
    headline, degradation = progress.weighed(pull, lasted, working)
    assert (bool(headline and headline.stalled), bool(degradation)) == (stalled, degraded)


@pytest.mark.parametrize(("age", "reason"), [(5, None), (60, "RecorderUnreachable")])
def test_a_worker_that_never_reaches_its_recorder_is_named(age, reason):
    def started(role, seconds):
        return pod(role, role, {role: {"running": {"startedAt": timestamp(NOW - seconds)}}})

    trouble = progress.cut_off(started("recorder", 90), [started("worker", age)], "10.0.0.9", NOW)
    assert (trouble and trouble.reason) == reason


def test_a_status_patch_removes_what_is_gone_and_repeats_nothing():
    old = {"phase": "Running", "volume": "v", "faults": {"Evicted": 1, "Deleted": 2}}
    new = {"phase": "Running", "faults": {"Deleted": 3}}
    assert merge_patch(old, new) == {"volume": None, "faults": {"Evicted": None, "Deleted": 3}}
