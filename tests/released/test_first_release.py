"""What the first release, 34ff4bd, stored in a cluster. Never change these files.

`done` scored its three samples. `paused` was suspended with the first scored and the other two in flight.
"""

import json
import shutil
from pathlib import Path

import pytest
from inspect_ai.log import read_eval_log

from evalrun.api.resources import EvalRun
from evalrun.recorder import archive
from evalrun.recorder.buffer import open_buffer
from evalrun.recorder.ledger import Key, Ledger

HERE = Path(__file__).parent
EVAL_RUNS = json.loads((HERE / "evalruns.json").read_text())


def includes(whole, part):
    if isinstance(part, dict):
        return all(key in whole and includes(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(includes, whole, part))
    return whole == part


@pytest.mark.parametrize("stored", EVAL_RUNS, ids=lambda each: each["metadata"]["name"])
def test_an_eval_run_opens_whole(stored):
    assert includes(EvalRun.model_validate(stored).dump(), stored)


async def test_a_suspended_runs_buffer_opens_whole(tmp_path):
    path = Path(shutil.copy(HERE / "paused.db", tmp_path))
    async with open_buffer(path) as buffer:
        ledger = await Ledger.load(buffer)
        assert (list(ledger.done), list(ledger.pending())) == ([Key(1, 0, 0)], [Key(1, 1, 0), Key(1, 2, 0)])
        assert ledger.tokens == 3
        ledger.end_log(ledger.logs[0], "cancelled")

    archive.compact(path, 0, tmp_path / "log.eval")
    first, *interrupted = read_eval_log(tmp_path / "log.eval", resolve_attachments=True).samples
    assert (first.input, first.scores["includes"].value) == ("say 1", "C")
    for sample, command in zip(interrupted, ("echo 2", "echo 3"), strict=True):
        (attempt,) = sample.error_retries
        assert attempt.message.startswith("Suspended")
        assert command in [event.cmd for event in attempt.events if event.event == "sandbox"]
