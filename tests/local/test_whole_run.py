"""What applies to a run as a whole holds over several workers, and across their deaths."""

import pytest

from evalrun.api import wire
from evalrun.worker.history import Finished
from tests.cluster import steps
from tests.parity import TASKS
from tests.witness import witnessing


@pytest.fixture
def witness():
    with witnessing("127.0.0.1") as witness:
        yield witness


def task(witness, name="steps", **args):
    return [{"name": f"steps.py@{name}", "args": {"witness": witness.url, **args}}]


async def test_a_sample_that_keeps_killing_its_worker_errors_alone(start, witness):
    witness.holds = lambda visit: visit.point == "middle" and len(witness.at("start", visit.sample)) < 3
    async with start(
        tasks=task(witness, boxed=False, kills=[2]), concurrency=4, options={"fail_on_error": False}
    ) as run:
        log = await run.log()
    assert {sample.id: sample.error.message[:13] for sample in log.samples if sample.error} == {2: "WorkerCrashed"}
    assert [sample.id for sample in log.samples if sample.scores] == [1, 3, 4]
    assert steps.setbacks(log)[2] == ["WorkerCrashed"] * 5


async def test_a_dataset_that_differs_on_each_load_is_fixed_by_the_first(start, witness):
    witness.hold("middle")
    async with start(tasks=task(witness, "restless"), workers=2, concurrency=4) as run:
        await run.until(lambda: len({visit.worker for visit in witness.at("middle")}) == 2)
        witness.release()
        log = await run.log()
    assert sorted(sample.id for sample in log.samples) == sorted(log.eval.dataset.sample_ids)
    assert len({sample.input for sample in log.samples}) == 20
    assert all(sample.scores["forgiving"].value == (int(sample.input) % 3 != 0) for sample in log.samples)


async def test_a_dataset_that_cannot_be_found_again_stops_the_run(start, witness):
    witness.hold("middle")
    async with start(tasks=task(witness, "restless", storable=False), workers=2) as run:
        report = await run.end()
    assert (report.state, report.outcome.reason) == ("failed", "DatasetChanged")


async def test_a_run_of_too_many_samples_is_refused_before_any_starts(start, witness):
    async with start(tasks=[task(witness, count=51, boxed=False)[0] | {"epochs": 10_000}]) as run:
        report = await run.end()
    assert (report.outcome.reason, witness.visits) == ("TooManySamples", [])
    assert "510,000 samples" in report.outcome.message


async def test_changed_code_stops_the_run(start, witness, tmp_path):
    (tmp_path / "steps.py").write_text((TASKS / "steps.py").read_text())
    witness.hold("middle")
    async with start(cwd=tmp_path, tasks=task(witness, boxed=False)) as run:
        await run.until(lambda: witness.at("middle"))
        (tmp_path / "steps.py").write_text((TASKS / "steps.py").read_text().replace("% 3", "% 2"))
        run.local.workers[0].process.kill()
        report = await run.end()
    assert report.outcome.reason == "CodeChanged"
    assert "steps.py" in report.outcome.message


async def test_early_stopping_counts_the_samples_of_every_worker(start, witness):
    witness.hold("middle")
    async with start(tasks=task(witness, "stops_early"), workers=2, concurrency=2) as run:
        await run.until(lambda: len({visit.worker for visit in witness.at("middle")}) == 2)
        witness.release()
        log = await run.log()
    stopping = log.results.early_stopping
    assert len(log.samples) in (6, 7)  # The seventh may have begun before the sixth ended.
    assert (stopping.manager, stopping.metadata) == ("enough", {"completed": len(log.samples)})
    assert len(stopping.early_stops) == run.report.samples.skipped == 20 - len(log.samples)


async def test_fail_on_error_counts_the_errors_of_every_worker(start, witness):
    witness.hold("middle")
    tasks = task(witness, count=50, boxed=False, fails=[1, 2])
    async with start(tasks=tasks, workers=2, concurrency=2, options={"fail_on_error": 2}) as run:
        await run.until(lambda: len({visit.worker for visit in witness.at("middle")}) == 2)
        witness.holds = lambda visit: visit.sample not in ("1", "2")
        log = await run.log()
    assert (run.report.state, run.report.outcome.reason, run.report.samples.errored) == ("failed", "SampleErrors", 2)
    assert (log.status, log.results) == ("error", None)
    assert "fails" in log.error.message


LARGE = """
from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.solver import solver
from evalrun.api import wire

wire.MAX_MESSAGE_BYTES = 32 << 20

@solver
def hoard():
    async def solve(state, generate):
        state.store.set("hoard", [str(number).ljust(1 << 20) for number in range(int(state.input_text))])
        return state
    return solve

@task
def large():
    return Task(dataset=[Sample(input=str(mebibytes)) for mebibytes in (5, 33, 5)], solver=hoard())
"""


async def test_a_sample_over_the_size_limit_is_an_error_and_its_large_neighbours_are_whole(start, tmp_path):
    (tmp_path / "large.py").write_text(LARGE)
    async with start(cwd=tmp_path, tasks=[{"name": "large.py"}], workers=2, options={"fail_on_error": False}) as run:
        first, too_large, last = (await run.log()).samples
    assert "MiB of JSON is over the limit of 32" in too_large.error.message
    assert [len(sample.store["hoard"]) for sample in (first, last)] == [5, 5]
    assert run.report.faults == {}


def test_a_stored_sample_that_never_reached_its_scorers_has_no_scores():
    scoring = {"id": 1, "scores": None, "metadata": {}, "error": {"message": "too large"}}
    finished = Finished.of(wire.Scored(cursor=1, attempt="a", position=0, epoch=1, skipped=False, scoring=scoring))
    assert (finished.scores, finished.errored) == ({}, True)


async def test_a_second_workers_passing_error_at_load_is_retried(start, witness):
    witness.hold("middle")
    async with start(tasks=task(witness, "bad_start"), workers=2, concurrency=2) as run:
        await run.until(lambda: len({visit.worker for visit in witness.at("middle")}) == 2)
        witness.release()
        log = await run.log()
    assert (run.report.state, run.report.degraded, len(witness.at("load", "1"))) == ("succeeded", None, 2)
    steps.assert_as_if_undisturbed(log, 6)


async def test_ids_beyond_64_bits_stay_as_they_are_across_a_restart(start, witness):
    witness.hold("middle", str(10**30))
    async with start(tasks=task(witness, "large_ids"), concurrency=1) as run:
        await run.until(lambda: witness.at("middle", str(10**30)))
    witness.release()
    async with start(tasks=task(witness, "large_ids"), concurrency=1) as run:
        log = await run.log()
    scores = {sample.id: sample.scores["forgiving"].value for sample in log.samples}
    assert scores == {2**63: 1, -(2**63) - 1: 1, 10**30: 0, "18446744073709551616": 1}


async def test_a_run_with_nothing_but_errors_fails_and_its_log_keeps_inspects_status(start, witness):
    async with start(tasks=task(witness, count=2, boxed=False, fails=[1, 2]), options={"fail_on_error": False}) as run:
        log = await run.log()
    assert (run.report.state, run.report.outcome.reason, log.status) == ("failed", "AllSamplesErrored", "success")
