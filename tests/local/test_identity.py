"""Each sample runs exactly once, however alike the samples look and whichever worker gets them."""

import pytest

from tests.witness import witnessing


@pytest.fixture
def witness():
    with witnessing("127.0.0.1") as witness:
        yield witness


def twins(witness, folder, kind):
    return [{"name": "twins.py@twins", "args": {"witness": witness.url, "loads": str(folder), "kind": kind}}]


@pytest.mark.parametrize("kind", ["files", "named boxes"])
async def test_samples_with_one_prompt_each_run_once(start, witness, tmp_path, kind):
    witness.hold("start")
    async with start(tasks=twins(witness, tmp_path, kind), workers=2, concurrency=8) as run:
        await run.until(lambda: len(witness.visits) >= 4 and len({visit.worker for visit in witness.visits}) == 2)
        witness.release()
        log = await run.log()
    assert sorted(sample.store["number"] for sample in log.samples) == list(range(8))


async def test_samples_that_cannot_be_told_apart_stop_the_run(start, witness, tmp_path):
    witness.hold("start")
    async with start(tasks=twins(witness, tmp_path, "boxes"), workers=2, concurrency=8) as run:
        await run.until(lambda: (run.report and run.report.outcome) or len({x.worker for x in witness.visits}) == 2)
        witness.release()
        report = await run.end()
    assert (report.state, report.outcome.reason) == ("failed", "DatasetChanged")
    assert "can't be told from others" in report.outcome.message
