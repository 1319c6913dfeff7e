"""Tasks whose samples report to a witness, so that a test can count them and strike at a known moment."""

import asyncio
import os
import random
import urllib.request
import uuid

import aiohttp
from inspect_ai import Task, task
from inspect_ai.dataset import MemoryDataset, Sample
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import Score, accuracy, grouped, scorer, stderr
from inspect_ai.solver import solver
from inspect_ai.util import ComposeConfig, ComposeService, EarlyStop, SandboxEnvironmentSpec, sandbox


async def visit(witness, point, state):
    query = {
        "point": point,
        "sample": state.sample_id,
        "epoch": state.epoch,
        "worker": os.environ["EVALRUN_WORKER_NAME"],
    }
    async with aiohttp.request("GET", witness, params=query, timeout=aiohttp.ClientTimeout()):
        pass


def model():
    def reply(messages, *_):
        output = ModelOutput.from_content("scripted", messages[-1].text)
        output.usage = ModelUsage(input_tokens=2, output_tokens=1, total_tokens=3)
        return output

    return get_model("mockllm/model", custom_outputs=reply)


@solver
def work(witness, boxed, pause, fails, kills):
    async def solve(state, generate):
        await visit(witness, "start", state)
        state = await generate(state)
        if state.sample_id in kills:
            await asyncio.sleep(0.3)
            os._exit(9)
        if boxed:
            await sandbox().exec(["sh", "-c", f"echo {state.output.completion} >>answer"])
            await sandbox().exec(["sh", "-c", f"echo once >>ran; sleep {pause}; test $(wc -l <ran) = 1 || rm answer"])
        await visit(witness, "middle", state)
        if state.sample_id in fails:
            raise ValueError(f"sample {state.sample_id} fails")
        return state

    return solve


@scorer(metrics=[accuracy(), stderr(), grouped(accuracy(), "parity", all=False)])
def forgiving(witness, boxed):
    """Like many real scorers, it turns any trouble into a wrong answer. Multiples of 3 are wrong anyway."""

    async def score(state, target):
        await visit(witness, "score", state)
        try:
            answer = await sandbox().read_file("answer") if boxed else f"{state.output.completion}\n"
        except Exception as error:
            return Score(value=0, explanation=repr(error))
        return Score(value=int(answer == f"{target.text}\n" and int(target.text) % 3 != 0))

    return score


def dataset(count):
    return [
        Sample(id=n, input=str(n), target=str(n), metadata={"parity": ("even", "odd")[n % 2]})
        for n in range(1, count + 1)
    ]


@task
def steps(witness, count=4, boxed=True, pause=0, fails=(), kills=(), too_big=(), image=None):
    samples = dataset(count)
    for sample in samples:
        if sample.id in too_big or image:
            reserve = {"resources": {"limits": {"memory": "900g"}, "reservations": {"memory": "900g"}}}
            service = ComposeService(
                image=image, command="sleep 9999", deploy=reserve if sample.id in too_big else None
            )
            sample.sandbox = SandboxEnvironmentSpec("docker", ComposeConfig(services={"default": service}))
    return Task(
        dataset=samples,
        solver=work(witness, boxed, pause, fails, kills),
        scorer=forgiving(witness, boxed),
        sandbox="docker" if boxed else None,
        model=model(),
    )


@task
def restless(witness, storable=True):
    """No two loads have the same order, ids or samples."""
    samples = dataset(40)
    for sample in samples:
        sample.id = uuid.uuid4().hex
        if not storable:
            sample.input += f" {uuid.uuid4()}"
            sample.metadata["unstorable"] = {1}
    chosen = MemoryDataset(random.SystemRandom().sample(samples, 20))
    return Task(dataset=chosen, solver=work(witness, False, 0, (), ()), scorer=forgiving(witness, False), model=model())


@task
def bad_start(witness, count=6):
    """The second worker's first load fails. The witness holds the other's samples until its next."""
    worker = os.environ["EVALRUN_WORKER_NAME"]
    with urllib.request.urlopen(f"{witness}?point=load&sample={worker[-1]}&epoch=0&worker={worker}") as answer:
        if worker.endswith("1") and answer.headers["Visits"] == "1":
            raise ConnectionError("429 Too Many Requests")
    return steps(witness, count, boxed=False)


@task
def large_ids(witness):
    samples = dataset(4)
    for sample, name in zip(samples, (2**63, -(2**63) - 1, 10**30, "18446744073709551616"), strict=True):
        sample.id = name
    return Task(
        dataset=samples,
        solver=work(witness, True, 0, (), ()),
        scorer=forgiving(witness, True),
        model=model(),
        sandbox="docker",
    )


class EnoughIsEnough:
    def __init__(self, enough):
        self.enough, self.completed = enough, 0

    async def start_task(self, task, samples, epochs):
        return "enough"

    async def schedule_sample(self, id, epoch):  # noqa: A002
        return EarlyStop(id=id, epoch=epoch, reason="enough") if self.completed >= self.enough else None

    async def complete_sample(self, id, epoch, scores):  # noqa: A002
        self.completed += 1

    async def complete_task(self):
        return {"completed": self.completed}


@task
def stops_early(witness):
    solve, score = work(witness, False, 0, (), ()), forgiving(witness, False)
    return Task(dataset=dataset(20), solver=solve, scorer=score, model=model(), early_stopping=EnoughIsEnough(6))
