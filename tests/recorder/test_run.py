"""The recorder's decisions over a run's life."""

import asyncio

from evalrun.api import wire
from evalrun.api.control import Instruction, Problem
from evalrun.recorder import fleet, policy
from tests.recorder import records
from tests.recorder.scene import scene


async def test_a_sandbox_is_started_ahead_and_serves_one_attempt(tmp_path):
    async with scene(tmp_path, 4) as it:
        claims = []
        for _ in range(4):
            claims.append(await it.claim())
            assert len(it.run.attempts.live) == min(2, 5 - len(claims))
            await it.finish(claims[-1])
    assert [claim.position for claim in claims] == [0, 1, 2, 3]
    assert len({claim.services[0].pod for claim in claims}) == 4


async def test_a_spare_that_idled_is_handed_over_before_its_successor_is_asked_for(tmp_path, monkeypatch):
    monkeypatch.setattr(fleet, "HANDOVER_SECONDS", 600)
    async with scene(tmp_path, 3) as it:
        first = await it.claim()
        await it.until(lambda _: [each.ready for each in it.run.attempts.live.values()] == [True, True])
        for sandbox in it.run.fleet.sandboxes.values():
            sandbox.ready_since -= 600
        await it.finish(first)
        second = await it.claim()
        assert {path.name for path in (tmp_path / "sandboxes").iterdir()} == {first.attempt, second.attempt}
        assert len(it.run.attempts.live) == 2


async def test_a_sample_whose_fault_budget_is_spent_is_an_error_with_no_score(tmp_path):
    async with scene(tmp_path, 1, boxed=False) as it:
        for _ in range(policy.MAX_FAULTS):
            claim = await it.claim()
            await it.desk.abandon(
                "worker", wire.Abandon(attempt=claim.attempt, cause={"reason": "Evicted", "message": "m"})
            )
        await it.finish(claim)  # Too late to count.
        report = await it.until(lambda report: report.state == "failed")
    assert (report.samples.errored, report.samples.completed, report.faults) == (1, 0, {"Evicted": policy.MAX_FAULTS})
    assert "Evicted: gave up after 8 attempts" in report.outcome.message


async def test_finishing_twice_counts_once(tmp_path):
    async with scene(tmp_path, 2) as it:
        claim = await it.claim()
        await asyncio.gather(it.finish(claim), it.finish(claim))
        await it.finish(claim)
        assert it.run.report().samples.completed == 1


async def test_a_failing_teardown_raises_a_condition_is_recorded_and_lets_the_run_end(tmp_path, monkeypatch):
    monkeypatch.setattr(fleet, "TEARDOWN_SECONDS", 0.05)
    async with scene(tmp_path, 2) as it:
        first = await it.claim()
        await it.finish(first)
        await it.until(lambda _: first.attempt not in it.run.fleet.sandboxes)
        await it.claim()
        it.operator.refuses_deletion = True
        it.run.fail(Problem(reason="Enough", message=""))
        await it.run.sync(Instruction(concurrency=1, workers=1, live_workers=[]))  # Nobody is left to compute metrics.
        report = await it.until(lambda report: report.state == "failed")
        await it.run.ledger.buffer.write()
        teardowns = await it.run.ledger.buffer.read("SELECT teardown FROM attempts ORDER BY rowid")
    assert report.degraded.reason == "TeardownFailing"
    assert "a webhook says no" in report.degraded.message
    assert teardowns == [("removed",), ("failing",)]


def model_call(name, tokens, **fields):
    usage = records.usage(tokens)["model_usage"]["mockllm/model"]
    return {"event": "model", "uuid": name, "model": "mockllm/model", "output": {"usage": usage}, **fields}


async def test_what_lost_attempts_spent_is_counted_once_and_apart_from_what_was_scored(tmp_path):
    async def call(claim, *events):
        await it.desk.events("worker", wire.Events(events=[(claim.attempt, event) for event in events]))

    async with scene(tmp_path, 2, boxed=False) as it:
        lost = await it.claim()
        await call(lost, model_call("a", 100), model_call("a", 100), model_call("cached", 5000, cache="read"))
        await it.desk.abandon("worker", wire.Abandon(attempt=lost.attempt, cause={"reason": "Evicted", "message": ""}))
        await call(lost, model_call("late", 20))
        scored = await it.claim()
        await call(scored, model_call("b", 1))
        assert (it.run.report().tokens, it.run.report().spent_tokens) == (0, 121)
        await it.finish(scored, records.usage(3))
        await call(scored, model_call("included", 2))
        assert (it.run.report().tokens, it.run.report().spent_tokens) == (3, 123)
    async with scene(tmp_path, 2, boxed=False) as it:
        assert (it.run.report().tokens, it.run.report().spent_tokens) == (3, 123)
