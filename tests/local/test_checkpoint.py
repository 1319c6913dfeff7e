"""Checkpoints aren't honoured, so a task that asks for them is refused."""

import json

from tests.cli.support import NO_CLUSTER, evalrun, write_manifest
from tests.parity import TASKS


async def test_a_run_with_checkpoints_is_refused(start):
    async with start(tasks=[{"name": "settings.py@saving", "args": {"setting": True}}]) as run:
        report = await run.end()
    assert (report.state, report.outcome.reason) == ("failed", "Unsupported")
    assert "saving sets checkpoint" in report.outcome.message


def test_check_refuses_only_checkpoints_that_are_switched_on(tmp_path):
    tasks = [{"name": "settings.py@saving", "args": {"setting": each}} for each in (True, "config", False, None)]
    file = write_manifest(tmp_path / "run.yaml", {"settings.py": (TASKS / "settings.py").read_text()}, tasks=tasks)
    done = evalrun("check", file, "-o", "json", env=NO_CLUSTER)
    found = [["sets checkpoint" in text for text in task["refusals"]] for task in json.loads(done.stdout)["tasks"]]
    assert (done.returncode, found) == (1, [[True], [True], [], []])
