"""Suspending, cancelling, deadlines and deletion."""

import pytest

from tests.cluster import steps
from tests.cluster.harness import sh, until


def half_done(namespace, witness, **spec):
    """Samples 1 and 2 have finished, and 3 is in flight."""
    witness.hold("middle", "3")
    run = steps.start(namespace, witness, concurrency=1, **spec)
    run.until(lambda: witness.at("middle", "3"))
    return run


def test_suspending_frees_every_pod_and_resuming_goes_on(namespace, witness):
    run = half_done(namespace, witness)
    unfinished = run.log()
    assert (unfinished.status, [sample.id for sample in unfinished.samples]) == ("started", [1, 2])
    run.patch(suspend=True)
    run.until(lambda: run.status.get("phase") == "Suspended" and not run.pods())
    witness.release()
    run.patch(suspend=False)

    assert run.finished()["faults"] == {}
    log = run.log()
    steps.assert_as_if_undisturbed(log, 4)
    assert steps.setbacks(log) == {3: ["Suspended"]}
    assert [visit.sample for visit in witness.at("start")] == ["1", "2", "3", "3", "4"]


@pytest.mark.parametrize("how", ["Cancelled", "DeadlineExceeded", "Deleted", "foreground"])
def test_ending_a_run_early_compacts_what_is_there_into_a_cancelled_log(namespace, witness, how):
    run = half_done(namespace, witness)
    if how in ("Deleted", "foreground"):
        namespace.kubectl(
            "delete", "evalrun", run.name, "--timeout=60s", *["--cascade=foreground"] * (how != "Deleted")
        )
        how = "Deleted"
    else:
        run.patch(**{"cancel": True} if how == "Cancelled" else {"deadlineSeconds": 1})
        status = run.finished("Cancelled" if how == "Cancelled" else "Failed")
        assert run.condition("Finished", status)["reason"] == how
    run.until(lambda: not run.pods())

    log = run.log()
    assert log.status == "cancelled"
    assert [(sample.id, bool(sample.scores)) for sample in log.samples] == [(1, True), (2, True), (3, False)]
    assert steps.setbacks(log) == {3: [how]}
    assert steps.commands(log.samples[2].error_retries[0].events)
    assert (log.results.completed_samples, log.results.total_samples) == (2, 4)


def test_deleting_the_namespace_of_a_running_run_does_not_hang(namespace, witness):
    half_done(namespace, witness)
    sh("kubectl", "delete", "namespace", namespace.name, "--wait=false")
    until(lambda: sh("kubectl", "get", "namespace", namespace.name, check=False).returncode, 60)
