"""Kept sandboxes, `connection()` and the dataset cache."""

import shlex

from tests.cluster.harness import sh

TASK = """
import os
from pathlib import Path
from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.solver import solver
from inspect_ai.util import sandbox

@solver
def fail():
    async def solve(state, generate):
        await sandbox().write_file("/tmp/clue", f"clue {state.sample_id}")
        await sandbox().write_file("/tmp/model", str(state.model))
        raise ValueError((await sandbox().connection()).command)
    return solve

@task
def failing():
    return Task(dataset=[Sample(input="x"), Sample(input="y")], solver=fail(), sandbox="docker", fail_on_error=False)

@task
def caching():
    with Path(os.environ["XDG_CACHE_HOME"], "loads").open("a+") as loads:
        loads.write("x")
        return Task(dataset=[Sample(input="x")], solver=[], metadata={"loads": loads.tell()})
"""


def test_a_bounded_number_of_failed_sandboxes_is_kept_and_releasing_them_is_no_bar_to_a_retry(namespace):
    keep = {"keepOnFailure": {"count": 1, "seconds": 600}}
    run = namespace.start(files={"t.py": TASK}, tasks=[{"name": "t.py@failing"}], concurrency=1, sandbox=keep)
    run.until(lambda: run.status.get("results") and len(run.pods("sandbox")) == 1)
    command = run.log().samples[0].error.message.removeprefix("ValueError('").removesuffix("')")
    assert sh(*shlex.split(command), stdin="cat /tmp/clue").stdout == "clue 1"
    namespace.evalrun("cancel", run.name)
    assert run.condition("Finished", run.finished("Failed"))["reason"] == "AllSamplesErrored"
    run.until(lambda: not run.pods())

    namespace.evalrun("retry", run.name)
    run.until(lambda: run.condition("Ready")["reason"] == "Finishing" and run.status.get("results"))
    assert [len(sample.error_retries) for sample in run.log().samples] == [1, 1]


def test_a_shell_needs_the_model_where_several_run_the_sample(namespace):
    spec = {"models": ["mockllm/a", "mockllm/b"], "sandbox": {"keepOnFailure": {"count": 2, "seconds": 600}}}
    run = namespace.start(files={"t.py": TASK}, tasks=[{"name": "t.py@failing", "limit": 1}], **spec)
    run.until(lambda: len(run.status.get("results", [])) == 2)

    def shell(*options):
        return sh(
            "evalrun", "shell", run.name, "1", "-n", namespace.name, *options, "--", "cat", "/tmp/model", check=False
        )

    refused = shell("--task", "failing")
    assert (refused.returncode, "--task or --model" in refused.stderr) == (2, True)
    assert [shell("--model", model).stdout for model in spec["models"]] == spec["models"]


def test_the_cache_volume_outlasts_a_run(namespace):
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    namespace.apply({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "cache"}, "spec": claim})
    for name in ("first", "second"):
        run = namespace.start(name, {"t.py": TASK}, tasks=[{"name": "t.py@caching"}], runner={"cacheClaim": "cache"})
        run.finished()
    assert run.log().metadata["loads"] == 2
