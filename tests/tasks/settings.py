"""Tasks and a solver that show which arguments and settings reached them."""

from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.solver import solver
from inspect_ai.util import CheckpointConfig, CheckpointSampleConfig


@solver
def heated(heat: float = 0.5, turns: int = 2):
    async def solve(state, generate):
        state.store.set("solver", repr((heat, turns)))
        return state

    return solve


@task(name="rated")
def with_a_rate(rate: float, count: int = 2):
    return Task(dataset=[Sample(input=repr((rate, count)))])


@task
def saving(setting):
    checkpoint = CheckpointConfig(retention="retain") if setting == "config" else setting
    sample = Sample(input="a", checkpoint=CheckpointSampleConfig(max_consecutive_failures=1))
    return Task(dataset=[sample], checkpoint=checkpoint)
