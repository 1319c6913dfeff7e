"""A sandbox that doesn't start is given up only once that has lasted, and its shape only if none ever started."""

import pytest

from evalrun.api.sandbox import EvalSandboxStatus
from evalrun.recorder import deadlock, dispatch
from tests.recorder.scene import scene

REFUSED = {"phase": "Refused", "reason": "NotPermitted", "message": "no"}


def pending(reason):
    return {"phase": "Pending", "reason": reason, "message": "not now"}


@pytest.mark.parametrize("trouble", [REFUSED, pending("AdmissionRefused"), pending("ImagePull")], ids=str)
@pytest.mark.parametrize("restart", [False, True])
async def test_a_shape_that_has_started_is_never_condemned(tmp_path, monkeypatch, trouble, restart):
    monkeypatch.setattr(dispatch, "FAILING_SECONDS", 0)

    async def finish(count):
        for _ in range(count):
            await it.finish(await it.claim())

    async with scene(tmp_path, 5) as it:
        await finish(1)
        if not restart:
            it.operator.answers = [trouble]
            await finish(4)
        report = it.run.report()
    if restart:
        async with scene(tmp_path, 5, answers=[trouble] * 2) as it:
            await finish(4)
            report = it.run.report()
    assert (report.samples.completed, report.samples.errored) == (5, 0)
    assert trouble["reason"] in report.faults


@pytest.mark.parametrize("reason", ["AdmissionRefused", "ImagePull"])
async def test_a_failure_is_timed_from_when_it_began(tmp_path, reason):
    async with scene(tmp_path, 1, answers=[pending("Unschedulable")]) as it:
        await it.until(lambda report: report.waiting)
        (attempt,) = it.run.attempts.live.values()
        attempt.since -= 2 * dispatch.FAILING_SECONDS
        it.operator.say(attempt.id, EvalSandboxStatus(**pending(reason)))
        report = await it.until(lambda _: attempt.failing_since)
        assert (report.faults, [each.reason for each in report.waiting]) == ({}, [reason])

        attempt.failing_since -= 2 * dispatch.FAILING_SECONDS
        report = await it.until(lambda report: report.state == "failed")
    assert f"{reason}: not started in 300 s" in report.outcome.message


async def test_the_oldest_of_sandboxes_that_hold_each_others_room_gets_it_at_no_cost(tmp_path, monkeypatch):
    monkeypatch.setattr(deadlock, "PATIENCE_SECONDS", 0)
    async with scene(tmp_path, 2, services=2, answers=[pending("Unschedulable")] * 2 + [{}]) as it:
        live = it.run.attempts.live.values()
        await it.until(lambda _: len(it.operator.specs) == 2 and len(live) == 1)
        (oldest,) = live
        assert oldest.key.position == 0
        it.operator.say(oldest.id, EvalSandboxStatus())
        report = await it.until(lambda _: len(it.operator.specs) == 3)
        assert ([each.key.position for each in live], report.faults) == ([0, 1], {})


@pytest.mark.parametrize(("services", "withdrawals"), [(1, []), (2, [11, 32, 73, 154])])
async def test_making_way_is_tried_ever_more_rarely_and_never_for_single_pods(tmp_path, services, withdrawals):
    async with scene(tmp_path, 2, services=services, answers=[pending("Unschedulable")] * 2) as it:
        await it.until(lambda report: [each.count for each in report.waiting] == [2])
        live, watched = list(it.run.attempts.live.values()), deadlock.Deadlock(it.run.ledger)
        assert [now for now in range(1, 200) if watched.in_the_way(live, now)] == withdrawals


async def test_exposed_attempts_cost_a_sample_nothing(tmp_path):
    async with scene(tmp_path, 1) as it:
        for count in range(1, 11):
            claim = await it.claim()
            exposed = EvalSandboxStatus(phase="Faulted", reason="ForeignPolicy", services=claim.services)
            it.operator.say(claim.attempt, exposed)
            await it.until(lambda report: report.faults == {"ForeignPolicy": count})  # noqa: B023
        await it.finish(await it.claim())
        assert it.run.report().samples.completed == 1
