"""A run that can't work says why in its status, soon, and without a crash loop."""

import pytest

FINE = """
from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.solver import solver

@solver
def nothing():
    async def solve(state, generate):
        return state
    return solve

@task
def fine():
    return Task(dataset=[Sample(input="x")], solver=nothing(), sandbox={sandbox!r})
"""


def start(namespace, code=None, provider=None, files=None, **spec):
    files = {"t.py": code or FINE.format(sandbox=provider), **(files or {})}
    return namespace.start(files=files, tasks=[{"name": "t.py@fine"}], **spec)


def cause(run):
    run.until(lambda: run.condition("Stalled").get("status") == "True", 90)
    stalled = run.condition("Stalled")
    return f"{stalled['reason']}: {stalled['message']}"


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (
            {"code": "import no_such_package"},
            "TaskLoadFailed: task t.py@fine: ModuleNotFoundError: No module named 'no_such_package' (t.py, line 1)",
        ),
        ({"models": ["nobody/model"]}, "ModelUnavailable: model nobody/model"),
    ],
)
def test_what_cannot_be_loaded_fails_the_run_with_its_cause(namespace, given, expected):
    run = start(namespace, **given)
    assert cause(run).startswith(expected)
    assert run.status["phase"] == "Failed"
    assert (
        len(
            [
                event
                for event in namespace.get("events")
                if event["reason"] == "Started" and "worker" in event["message"]
            ]
        )
        <= 3
    )


def test_a_missing_secret_and_config_map_are_named_and_the_run_goes_on_once_they_exist(namespace):
    run = namespace.start(
        source={"configMap": "late"},
        tasks=[{"name": "t.py@fine"}],
        runner={"envFrom": [{"secretRef": {"name": "keys"}}]},
    )
    assert "late" in cause(run)
    namespace.kubectl("create", "configmap", "late", f"--from-literal=t.py={FINE.format(sandbox=None)}")
    run.until(lambda: 'secret "keys" not found' in run.condition("Stalled").get("message", ""), 30)
    namespace.kubectl("create", "secret", "generic", "keys", "--from-literal=KEY=value")
    run.finished()


def test_an_image_that_does_not_exist_is_named_and_then_becomes_a_sample_error(namespace):
    image = "10.213.0.1:5000/evalrun/sandbox:no-such-tag"
    run = start(namespace, provider="docker", sandbox={"image": image, "startTimeoutSeconds": 5})
    run.until(lambda: any(image in wait["message"] for wait in run.status.get("waiting", [])), 15)
    assert run.finished("Failed")["faults"] == {"ImagePull": 1}
    (sample,) = run.log().samples
    assert sample.error.message.startswith("ImagePull: ")
    assert image in sample.error.message
    assert not sample.scores
