"""The last look at a sandbox, when its sample has ended."""

from evalrun.sidecar.feed import EventFeed, Usage
from tests.recorder.scene import scene


async def test_a_fault_that_the_last_answer_brings_loses_the_attempt(tmp_path, monkeypatch):
    measure = EventFeed.measure

    async def with_a_kill(feed):
        await measure(feed)
        return Usage(running=True, other_kills=1)

    monkeypatch.setattr(EventFeed, "measure", with_a_kill)
    async with scene(tmp_path, 1) as it:
        await it.finish(await it.claim())
        report = it.run.report()
    assert (report.faults, report.samples.completed) == ({"MemoryShortage": 1}, 0)
