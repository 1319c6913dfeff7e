"""Tasks whose samples share one prompt, and come in the opposite order on every second load."""

import os
import tempfile
import threading
from pathlib import Path

import aiohttp
from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.solver import solver
from inspect_ai.util import sandbox

COUNT = 8
NUMBERS = {}


def count_load(folder):
    with open(f"{folder}/loads", "ab", buffering=0) as file:
        file.write(b".")
        return file.tell()


def hidden(number):
    """Nothing but its address tells one lock from another."""
    NUMBERS[id(lock := threading.Lock())] = number
    return Shared(lock)


class Shared:
    def __init__(self, lock):
        self.lock = lock

    def __deepcopy__(self, memo):
        return self


@solver
def tell_number(witness):
    async def solve(state, generate):
        query = {"point": "start", "sample": state.sample_id, "epoch": 1, "worker": os.environ["EVALRUN_WORKER_NAME"]}
        async with aiohttp.request("GET", witness, params=query):
            pass
        box = state.metadata.get("box")
        state.store.set("number", NUMBERS[id(box.lock)] if box else int(await sandbox().read_file("number")))
        return state

    return solve


@task
def twins(witness, loads, kind):
    samples = []
    for number in range(COUNT)[:: -1 if count_load(loads) % 2 else 1]:
        if kind == "files":
            (file := Path(tempfile.mkdtemp(dir=loads), "number")).write_text(str(number))
            samples.append(Sample(input="Which?", files={"number": str(file)}))
        else:
            name = f"box-{number}" if kind == "named boxes" else None
            samples.append(Sample(input="Which?", id=name, metadata={"box": hidden(number)}))
    return Task(dataset=samples, solver=tell_number(witness), sandbox="local" if kind == "files" else None)
