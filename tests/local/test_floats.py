"""The API server stores 1.0 as 1, and the task must still get 1.0."""

import pytest


@pytest.mark.parametrize("solver", ["settings.py@heated", "heated"])
async def test_floats_reach_the_task_the_solver_and_the_header(start, solver):
    entry = {"name": "settings.py@rated", "args": {"rate": 1, "count": 1}}
    async with start(tasks=[entry | {"solver": solver, "solverArgs": {"heat": 2, "turns": 3}}]) as run:
        log = await run.log()
    assert (log.samples[0].input, log.samples[0].store["solver"]) == ("(1.0, 1)", "(2.0, 3)")
    assert repr(log.eval.task_args) == repr(log.eval.task_args_passed) == "{'rate': 1.0, 'count': 1}"
    assert repr(log.eval.solver_args) == repr(log.plan.steps[0].params) == "{'heat': 2.0, 'turns': 3}"
