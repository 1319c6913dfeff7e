"""Which sample is which: all that it holds, apart from its id and from where its files happen to lie."""

import hashlib
import os
from collections.abc import Container
from typing import NamedTuple

from inspect_ai.dataset import Sample
from inspect_ai.log import EvalSampleSummary

from evalrun.api import wire
from evalrun.worker import paths
from evalrun.worker.fingerprint import Fingerprints
from evalrun.worker.serial import plain

MAX_STORED_BYTES = 256 << 10
_MEDIA = ("image", "audio", "video", "document")


class Identity(NamedTuple):
    digest: str
    """The hash of `text` where that says it all. Otherwise the hash of the prompt, a colon, and the hash of it all."""
    text: bytes
    """What the recorder stores: the whole sample, or a stub for the log."""
    unseen: object = None
    """Two samples of one load that have one digest may still differ, unless this is equal too."""


class Identities:
    def __init__(self) -> None:
        self._fingerprints = Fingerprints()

    def of(self, sample: Sample, prompts: Container[str] | None = None) -> Identity:
        """With `prompts`, a sample that has none of them gets no digest, so that its files needn't be read."""
        is_json = _is_json(sample.metadata)
        content = _content(sample if is_json else sample.model_copy(update={"metadata": None}))
        text = wire.encode(content)
        storable = is_json and len(text) <= MAX_STORED_BYTES
        files = _local_files(content) if sample.files or sample.setup or not isinstance(sample.input, str) else []
        if storable and not files and not paths.has_random(text.decode()):
            return Identity(sha256(text), text)
        prompt = _prompt(sample)
        if prompts is not None and prompt not in prompts:
            return Identity("", b"")
        unread: list[str] = []
        for holder, key, path in files:
            digest, skipped = paths.content(path)
            holder[key] = {"sha256": digest}
            unread += skipped
        config = sample.sandbox and sample.sandbox.config
        if isinstance(config, str) and paths.has_random(folder := os.path.dirname(config)):
            content["sandbox"]["folder"] = folder  # Its builds and mounts start from there.
        found = self._fingerprints.of({**content, "metadata": None}), self._fingerprints.of(sample.metadata)
        digest = sha256(wire.encode([each.digest for each in found]))
        return Identity(f"{prompt}:{digest}", text if storable else _stub(sample), (unread, [x.unseen for x in found]))


def former_digest(sample: Sample) -> str:
    """All that older buffers know of a sample that they couldn't store."""
    content = _content(sample.model_copy(update={"metadata": None}))
    return sha256(wire.encode([content.get(part) for part in ("input", "target", "choices")]))


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _content(sample: Sample) -> wire.Json:
    content: wire.Json = plain(sample)
    content.pop("id", None)
    for message in content["input"] if isinstance(content["input"], list) else ():
        message.pop("id", None)
    return content


def _local_files(content: wire.Json) -> list[tuple[wire.Json, str, str]]:
    """Each place that names a local file or folder, with its path."""
    places = [(content["files"], name) for name in content["files"]] if "files" in content else []
    if "setup" in content:
        places.append((content, "setup"))
    for message in content["input"] if isinstance(content["input"], list) else ():
        if isinstance(parts := message["content"], list):
            places += [(part, part["type"]) for part in parts if part["type"] in _MEDIA]
    return [(holder, key, path) for holder, key in places if (path := paths.local(holder[key]))]


def _prompt(sample: Sample) -> str:
    texts = [sample.input] if isinstance(sample.input, str) else [message.text for message in sample.input]
    return sha256(wire.encode(list(map(paths.lasting, texts))))[:16]


def _stub(sample: Sample) -> bytes:
    stub = plain(EvalSampleSummary(id=0, epoch=0, input=sample.input, target=sample.target))
    return wire.encode({"input": stub["input"], "target": stub["target"]})


def _is_json(value: object, depth: int = 0) -> bool:
    """The depth ends the search in a container that holds itself."""
    if type(value) is dict:
        return depth < 100 and all(type(key) is str and _is_json(item, depth + 1) for key, item in value.items())
    if type(value) is list:
        return depth < 100 and all(_is_json(item, depth + 1) for item in value)
    return value is None or type(value) in (str, int, float, bool)
