"""`evalrun run --local` and `evalrun recover`."""

import contextlib
import os
import pty
import shutil
import signal
import sqlite3
import subprocess
import time
from urllib.error import HTTPError
from urllib.request import HTTPCookieProcessor, build_opener, urlopen

import pytest
from inspect_ai.log import read_eval_log

from tests.cli.support import BIN, NO_CLUSTER, QUIZ, evalrun, printed_logs, write_manifest
from tests.parity import TASKS
from tests.witness import witnessing


def test_a_missed_gate_prints_the_score_keeps_the_log_and_exits_with_3(tmp_path):
    runner = {"env": [{"name": "GREETING", "value": "hello"}]}
    file = write_manifest(tmp_path / "run.yaml", gates=[{"metric": "accuracy", "min": 0.9}], runner=runner)
    done = evalrun("run", "--local", file, cwd=tmp_path)
    assert done.returncode == 3, done.stderr
    assert done.stderr.startswith("Nothing is isolated")
    assert "accuracy is 0.5, below 0.9" in done.stderr.splitlines()[-1]
    assert done.stdout.splitlines()[1].split() == ["quiz", "mockllm/model", "success", "accuracy", "0.5"]
    (path,) = printed_logs(done, tmp_path)
    assert [sample.metadata["greeting"] for sample in read_eval_log(path).samples] == ["hello", "hello"]


def test_on_a_terminal_a_failed_run_shows_a_bar_and_its_error_as_text_and_exits_with_1(tmp_path):
    terminal, end = pty.openpty()
    command = [BIN / "evalrun", "run", "--local", QUIZ, "--model=mockllm/[red]\x1b]0;x\x07"]
    env = NO_CLUSTER | {"TERM": "xterm", "TMPDIR": str(tmp_path), "PYTHONUTF8": "1"}
    arguments = ["-T", r'error="[/bold]\e]0;owned\a"']
    with subprocess.Popen([*command, *arguments], cwd=tmp_path, env=env, stdout=end, stderr=end) as process:
        os.close(end)
        screen = b""
        with contextlib.suppress(OSError), open(terminal, "rb", buffering=0) as stream:
            while chunk := stream.read(4096):
                screen += chunk
    assert process.returncode == 1
    assert "━".encode() in screen
    assert b"SampleErrors" in screen
    assert b"[/bold]" in screen
    assert b"\x1b]0;" not in screen


@contextlib.contextmanager
def halfway(folder):
    """A run of four samples, of which the first two are committed and the third is held."""
    with witnessing("127.0.0.1") as witness:
        witness.hold("middle", "3")
        command = [BIN / "evalrun", "run", "--local", f"{TASKS}/steps.py@steps", "--model", "mockllm/model"]
        options = ["--concurrency", "1", "-T", f"witness={witness.url}", "-T", "boxed=false"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen(
            [*command, *options], cwd=folder, env=NO_CLUSTER | {"TMPDIR": str(folder)}, **pipes
        ) as run:
            try:
                while not witness.at("middle", "3"):
                    assert run.poll() is None, run.stderr.read()
                    time.sleep(0.05)
                yield run
            finally:
                run.terminate()
                run.wait()


@pytest.fixture(scope="module")
def interrupted(tmp_path_factory):
    """Its folder has a copy of the buffer from before the interruption, with the commits still in the WAL."""
    folder = tmp_path_factory.mktemp("interrupted")
    with halfway(folder) as run:
        page = next(line for line in run.stderr if line.startswith("Live page")).split()[-1]
        with pytest.raises(HTTPError, match="401"):
            urlopen(page.partition("?")[0])
        with build_opener(HTTPCookieProcessor).open(page) as response:
            assert response.headers.get_content_type() == "text/html"
        for name in ("run.db", "run.db-wal"):
            shutil.copy(next(folder.glob(f"evalrun-*/{name}")), folder)
        run.send_signal(signal.SIGINT)
        output, errors = run.communicate()
    return folder, subprocess.CompletedProcess(run.args, run.returncode, output, errors)


def scored(log):
    return [sample.id for sample in log.samples if sample.scores]


def test_ctrl_c_cancels_into_a_valid_log_with_metrics(interrupted):
    folder, done = interrupted
    assert done.returncode == 1, done.stderr
    log = read_eval_log(*printed_logs(done, folder))
    assert (log.status, scored(log), log.results.scores[0].metrics["accuracy"].value) == ("cancelled", [1, 2], 1)
    assert not list(folder.glob("evalrun-*"))


def test_recover_reads_the_wal_computes_metrics_and_leaves_the_buffer_alone(interrupted, tmp_path):
    folder, cancelled = interrupted
    before = {file.name: file.read_bytes() for file in folder.glob("run.db*")}
    done = evalrun("recover", folder / "run.db", "-o", tmp_path, cwd=TASKS)
    assert done.returncode == 0, done.stderr
    log = read_eval_log(*printed_logs(done))
    assert (log.status, scored(log)) == ("cancelled", [1, 2])
    assert log.results == read_eval_log(*printed_logs(cancelled, folder)).results
    assert {file.name: file.read_bytes() for file in folder.glob("run.db*")} == before


def test_recover_without_the_tasks_code_keeps_the_samples_and_says_why_there_are_no_metrics(interrupted, tmp_path):
    done = evalrun("recover", interrupted[0] / "run.db", cwd=tmp_path)
    assert done.returncode == 0
    assert "has no metrics" in done.stderr
    assert "there is no steps.py" in done.stderr
    log = read_eval_log(*printed_logs(done, tmp_path))
    assert (scored(log), log.results) == ([1, 2], None)


async def test_recover_ends_a_log_with_every_sample_as_its_run_would_have(start, tmp_path):
    async with start(QUIZ.parent, tasks=[{"name": "quiz.py", "args": {"count": n}} for n in (2, 3)]) as run:
        await run.end()
    with contextlib.closing(sqlite3.connect(tmp_path / "run.db")) as buffer, buffer:
        buffer.execute("UPDATE logs SET ending = NULL, results = NULL, reductions = NULL")
    done = evalrun("recover", tmp_path / "run.db", "-o", tmp_path / "recovered", cwd=QUIZ.parent)
    recovered, originals = ([read_eval_log(path) for path in paths] for paths in (printed_logs(done), run.paths))
    assert [(log.status, log.results) for log in recovered] == [("success", log.results) for log in originals]
    assert [log.results.total_samples for log in recovered] == [2, 3]


def test_recover_refuses_a_file_that_is_no_buffer(tmp_path):
    done = evalrun("recover", QUIZ, cwd=tmp_path)
    assert done.returncode == 2
    assert "not a run's buffer" in done.stderr
