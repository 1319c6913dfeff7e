"""Two loads of one dataset, and which samples the second takes for the first one's."""

import dataclasses
import datetime
import functools
import hashlib
import json
import logging
import shutil
import subprocess
import sys
import tempfile
import threading
import uuid
from pathlib import Path
from types import SimpleNamespace

import httpx
import numpy as np
import pydantic
import pytest
from inspect_ai import Task
from inspect_ai.dataset import Sample
from inspect_ai.log import EvalConfig, EvalDataset, EvalLog, EvalSpec
from inspect_ai.model import ChatMessageUser, ContentImage
from inspect_ai.tool import bash

from evalrun.api import wire
from evalrun.api.control import RunConfig
from evalrun.api.run import EvalRunSpec
from evalrun.worker import loading, selection
from evalrun.worker.refusal import RefusalError

SPEC = EvalRunSpec.model_validate({"models": ["mockllm/model"], "tasks": [{"name": "task"}]})
CONFIG = RunConfig(name="test", namespace="", uid="0" * 36, spec=SPEC, default_image="none")


class Recorder:
    def __init__(self):
        self.texts, self.fixed = {}, None

    async def tell(self, _, sources):
        self.texts |= sources.texts

    async def ask(self, call, message, _):
        if call == "fetch":
            return wire.Sources(texts={key: self.texts[key] for key in message.texts})
        self.fixed = self.fixed or message
        return self.fixed

    async def join(self, samples, early=False):
        """An early worker said hello before the selection was fixed, and so makes an offer of its own."""
        for position, sample in enumerate(samples, 1):
            if sample.id is None:
                loading._numbered[id(sample)], sample.id = sample, position
        dataset = EvalDataset(sample_ids=[sample.id for sample in samples])
        spec = EvalSpec(created="2026-01-01", task="task", dataset=dataset, model="mockllm/model", config=EvalConfig())
        header = EvalLog(eval=spec.model_copy(update={"eval_id": uuid.uuid4().hex}), location="log.eval")
        loaded = loading.LoadedTask(SPEC.tasks[0], Task(dataset=samples), Path.cwd(), header, {})
        welcome = wire.Welcome(config=CONFIG, local=True, pins={}, selected=bool(self.fixed) and not early)
        if self.fixed:
            self.fixed.code = {}
        [work] = await selection.Selector(CONFIG, Path.cwd(), self).agree([loaded], welcome)
        return [sample for sample, _ in work.samples]


@pytest.fixture
def recorder():
    return Recorder()


@pytest.fixture
def fresh():
    folders = []

    def fresh(text, name="file"):
        folders.append(folder := Path(tempfile.mkdtemp()))
        (folder / name).write_text(str(text))
        return folder / name

    fresh.forget = lambda: [shutil.rmtree(folders.pop()) for _ in list(folders)]
    yield fresh
    fresh.forget()


@dataclasses.dataclass
class Data:
    value: object


class Model(pydantic.BaseModel):
    _value: int


class Plain:
    def __init__(self, value):
        self.value, self.lock, self.me = value, threading.Lock(), self


class Slotted:
    __slots__ = ("value",)


def holding(thing, name, value):
    setattr(thing, name, value)
    return thing


def sample(value=None, **fields):
    return Sample(**{"input": "Which?", "metadata": {"value": value}} | fields)


def picture(path):
    return [ChatMessageUser(content=[ContentImage(image=str(path))])]


KINDS = {
    "file": lambda n, fresh: sample(files={"a": str(fresh(n))}),
    "file URL": lambda n, fresh: sample(files={"a": fresh(n).as_uri()}),
    "folder": lambda n, fresh: sample(files={"a": str(fresh(n).parent)}),
    "name in a folder": lambda n, fresh: sample(files={"a": str(fresh("", name=str(n)).parent)}),
    "inline file": lambda n, fresh: sample(files={"a": str(fresh("")), "b": f"text {n}"}),
    "setup": lambda n, fresh: sample(setup=str(fresh(n))),
    "image": lambda n, fresh: sample(input=picture(fresh(n, "a.png"))),
    "large": lambda n, _: sample("x" * 300_000 + str(n)),
    "dataclass": lambda n, _: sample(Data(n)),
    "pydantic": lambda n, _: sample(holding(Model(), "_value", n)),
    "message": lambda n, _: sample(ChatMessageUser(content=str(n))),
    "set": lambda n, _: sample({"a", str(n)}),
    "bytes": lambda n, _: sample(bytes([255, n])),
    "path": lambda n, _: sample(Path(f"/absent/{n}")),
    "temporary path": lambda n, fresh: sample(fresh(n)),
    "temporary path as text": lambda n, fresh: sample(str(fresh(n))),
    "temporary path in text": lambda n, fresh: sample((n, f"cat {fresh('')} | wc")),
    "array": lambda n, _: sample(np.insert(np.zeros(5000), 2500, n)),
    "date": lambda n, _: sample(datetime.date(2000 + n, 1, 1)),
    "closure": lambda n, _: sample(lambda: n),
    "code": lambda n, _: sample([lambda: 0, lambda: 1, lambda: 2][n]),
    "partial": lambda n, _: sample(functools.partial(max, n)),
    "tool": lambda n, _: sample(bash(timeout=n + 1)),
    "object": lambda n, _: sample(Plain(n)),
    "slots": lambda n, _: sample(holding(Slotted(), "value", n)),
}


def same(found, expected):
    return [id(each.metadata) for each in found] == [id(each.metadata) for each in expected]


@pytest.mark.parametrize("early", [False, True])
@pytest.mark.parametrize("kind", KINDS)
async def test_samples_that_differ_in_one_way_are_found_in_any_order(recorder, fresh, kind, early):
    await recorder.join([KINDS[kind](n, fresh) for n in range(3)])
    fresh.forget()
    later = [KINDS[kind](n, fresh) for n in (2, 1, 0)]
    assert same(await recorder.join(later, early), later[::-1])


@pytest.mark.parametrize("kind", KINDS)
async def test_another_sample_is_not_taken_for_one_that_is_gone(recorder, fresh, kind):
    await recorder.join([KINDS[kind](0, fresh)])
    fresh.forget()
    with pytest.raises(RefusalError, match="no longer yields sample 1") as raised:
        await recorder.join([KINDS[kind](1, fresh)])
    assert (raised.value.reason, raised.value.lasting) == ("DatasetChanged", True)


async def test_a_sandbox_is_known_by_its_folder(recorder, fresh, monkeypatch):
    monkeypatch.setattr(selection.redirect, "plan", lambda *_: None)

    def boxed(number):
        (compose := fresh(number).with_name("compose.yaml")).write_text("services: {default: {build: .}}")
        return sample(sandbox=("docker", str(compose)))

    await recorder.join([boxed(0), boxed(1)])
    later = [boxed(1), boxed(0)]
    assert same(await recorder.join(later), later[::-1])


async def test_a_missing_sample_is_restored_if_its_files_are_the_same(recorder, fresh):
    files = {"a": str(fresh("kept"))}
    await recorder.join([sample(1, files=files)])
    [found] = await recorder.join([sample(2)])
    assert (found.metadata, found.files) == ({"value": 1}, files)


HIDDEN = {
    "lock": threading.Lock,
    "generator": lambda: (each for each in [1]),
    "sentinel": object,
    "client": httpx.Client,
    "cycle": lambda: (cycle := [], cycle.append(cycle))[0],
}


@pytest.mark.parametrize("early", [False, True])
@pytest.mark.parametrize("kind", HIDDEN)
async def test_samples_that_may_differ_unseen_are_refused(recorder, kind, early):
    await recorder.join(first := [sample(HIDDEN[kind]()) for _ in range(2)])
    with pytest.raises(RefusalError, match="can't be told from others"):
        await recorder.join([sample(HIDDEN[kind]()) for _ in first], early)


@pytest.mark.parametrize("field", ["id", "input"])
@pytest.mark.parametrize("kind", HIDDEN)
async def test_an_id_or_a_prompt_tells_them_apart(recorder, kind, field):
    await recorder.join([sample(HIDDEN[kind](), **{field: name}) for name in "ab"])
    later = [sample(HIDDEN[kind](), **{field: name}) for name in "ba"]
    assert same(await recorder.join(later), later[::-1])


async def test_repeats_that_share_what_is_unseen_are_interchangeable(recorder):
    for _ in range(2):
        shared = SimpleNamespace(lock=threading.Lock(), log=logging.getLogger("a"))
        samples = [sample(shared), sample(shared)]
        assert same(await recorder.join(samples), samples)


async def test_one_sample_does_not_stand_in_for_two_that_may_differ(recorder):
    await recorder.join([sample(object()), sample(object())])
    with pytest.raises(RefusalError, match="no longer yields"):
        await recorder.join([sample(object())])


async def test_objects_that_refer_to_each_other_are_found_from_either_end(recorder):
    def pair():
        one, other = Plain(1), Plain(2)
        one.next, other.next = other, one
        return [sample(one), sample(other)]

    await recorder.join(pair())
    later = pair()[::-1]
    assert same(await recorder.join(later), later[::-1])


async def test_a_file_is_read_once_and_only_for_samples_that_may_be_wanted(recorder, fresh, monkeypatch):
    read, original = [], hashlib.file_digest
    monkeypatch.setattr(hashlib, "file_digest", lambda file, name: read.append(file.name) or original(file, name))
    shared = fresh("shared")
    await recorder.join([sample(n, files={"a": str(shared), "b": str(shared.parent)}) for n in range(3)])
    wanted = [sample(n, files={"a": str(shared), "b": str(shared.parent)}) for n in range(3)]
    await recorder.join([*wanted, sample(input="Unwanted", files={"a": str(fresh("other"))})])
    assert read == [str(shared.resolve())]


def test_a_fingerprint_is_the_same_in_every_process():
    code = (
        "from evalrun.worker.fingerprint import Fingerprints; names = set('abcdefgh');"
        "print(Fingerprints().of([names, dict.fromkeys(names), lambda x: x in {'p', 'q', 'r'}, object()]).digest)"
    )
    runs = [subprocess.check_output([sys.executable, "-c", code], env={"PYTHONHASHSEED": seed}) for seed in "12"]
    assert runs[0] == runs[1] != b"\n"


async def with_former_digests(recorder, samples):
    """Older buffers know a sample with local files only by its input, target and choices."""
    await recorder.join(samples)
    for selected, each in zip(recorder.fixed.logs[0].samples, samples, strict=True):
        selected.digest = hashlib.sha256(f'["{each.input}","",null]'.encode()).hexdigest()
        recorder.texts[selected.source] = json.dumps({"input": each.input, "target": ""})


@pytest.mark.parametrize("field", ["id", "input"])
async def test_an_older_buffer_resumes_by_id_or_prompt(recorder, fresh, field):
    await with_former_digests(recorder, [sample(files={"a": str(fresh(name))}, **{field: name}) for name in "ab"])
    later = [sample(files={"a": str(fresh(name))}, **{field: name}) for name in "ba"]
    assert same(await recorder.join(later), later[::-1])


async def test_an_older_buffer_with_neither_is_refused(recorder, fresh):
    await with_former_digests(recorder, [sample(files={"a": str(fresh(name))}) for name in "ab"])
    with pytest.raises(RefusalError, match="can't be told from others"):
        await recorder.join([sample(files={"a": str(fresh(name))}) for name in "ba"])


async def test_a_plain_sample_keeps_the_digest_that_older_buffers_have(recorder):
    await recorder.join([sample(1)])
    text = b'{"input":"Which?","target":"","metadata":{"value":1}}'
    assert recorder.fixed.logs[0].samples[0].digest == hashlib.sha256(text).hexdigest()
