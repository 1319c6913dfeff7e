"""A sandbox that doesn't start is given up only once that has lasted, and its shape only if none ever started."""

import pytest

from evalrun.api.sandbox import EvalSandboxStatus
from evalrun.recorder import dispatch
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


async def test_exposed_attempts_cost_a_sample_nothing(tmp_path):
    async with scene(tmp_path, 1) as it:
        for count in range(1, 11):
            claim = await it.claim()
            exposed = EvalSandboxStatus(phase="Faulted", reason="ForeignPolicy", services=claim.services)
            it.operator.say(claim.attempt, exposed)
            await it.until(lambda report: report.faults == {"ForeignPolicy": count})  # noqa: B023
        await it.finish(await it.claim())
        assert it.run.report().samples.completed == 1
