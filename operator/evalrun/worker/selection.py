"""One dataset for the whole run: the first worker's samples are fixed, and every later one finds those again.

A sample is known by its content, since a task may shuffle without a seed or make new ids on each load.
One that a later load lacks is restored from the recorder's copy, where it could be stored whole.
"""

import json
import os
import sys
from dataclasses import dataclass
from pathlib import Path

from inspect_ai.dataset import Sample

from evalrun.api import wire
from evalrun.api.control import RunConfig
from evalrun.api.sandbox import EvalSandboxSpec
from evalrun.compose import Plan
from evalrun.worker import matching, redirect
from evalrun.worker.identity import Identities, sha256
from evalrun.worker.link import Link
from evalrun.worker.loading import LoadedTask
from evalrun.worker.refusal import RefusalError
from evalrun.worker.serial import plain

MAX_SAMPLES = 500_000
"""Over all tasks, models and epochs. The recorder needs 2.5 kB for each, and the chart gives it 2 GiB."""
_BATCH = 500


@dataclass
class Work:
    """A log's task, and its samples by position, each with the plan of its sandbox."""

    loaded: LoadedTask
    samples: list[tuple[Sample, Plan | None]]


def chosen_samples(loaded: LoadedTask) -> list[Sample]:
    by_id = {sample.id: sample for sample in loaded.task.dataset}
    return [by_id[each] for each in loaded.header.eval.dataset.sample_ids or []]


def check_total(samples: int) -> None:
    if samples > MAX_SAMPLES:
        message = f"the run has {samples:,} samples over all tasks, models and epochs, and the limit is {MAX_SAMPLES:,}"
        raise RefusalError("TooManySamples", f"{message}; split it into several runs", lasting=True)


class Selector:
    def __init__(self, config: RunConfig, root: Path, link: Link) -> None:
        self._config = config
        self._link = link
        self._translator = redirect.translator(config, root)
        self._identities = Identities()
        self._shapes: dict[str, EvalSandboxSpec] = {}
        self._shape_keys: dict[int, tuple[Plan, str]] = {}

    async def agree(self, tasks: list[LoadedTask], welcome: wire.Welcome) -> list[Work]:
        specs = [loaded.header.eval for loaded in tasks]
        check_total(sum(len(spec.dataset.sample_ids or ()) * (spec.config.epochs or 1) for spec in specs))
        logs = [] if welcome.selected else [await self._propose(loaded, welcome.pins) for loaded in tasks]
        offer = wire.Selection(code=_code(), logs=logs, shapes=self._shapes)
        fixed = await self._link.ask("select", offer, wire.Selection)
        if changed := sorted(name for name, version in fixed.code.items() if offer.code.get(name, "") != version):
            raise _changed("CodeChanged", f"the code differs from the first worker's in {', '.join(changed[:10])}")
        if [log.header["eval"]["task"] for log in fixed.logs] != [loaded.header.eval.task for loaded in tasks]:
            raise _changed("CodeChanged", "the tasks differ from the first worker's")
        work = []
        for loaded, log in zip(tasks, fixed.logs, strict=True):
            own = log.header["eval"]["eval_id"] == loaded.header.eval.eval_id
            samples = chosen_samples(loaded) if own else await self._find(loaded, log.samples)
            work.append(Work(loaded, [(sample, self._plan(loaded, sample)) for sample in samples]))
            for (sample, plan), selected in zip(work[-1].samples, log.samples, strict=True):
                if self._shape(plan) != selected.shape:
                    raise _changed("CodeChanged", f"the sandbox of sample {sample.id} differs from the first worker's")
        return work

    async def _propose(self, loaded: LoadedTask, pins: dict[str, str]) -> wire.LogPlan:
        samples, selected = chosen_samples(loaded), []
        for start in range(0, len(samples), _BATCH):
            texts = {}
            for sample in samples[start : start + _BATCH]:
                assert sample.id is not None
                digest, text, _ = self._identities.of(sample)
                texts[key := sha256(text) if ":" in digest else digest] = text.decode()
                shape = self._shape(self._plan(loaded, sample))
                selected.append(wire.Selected(id=sample.id, digest=digest, source=key, shape=shape))
            await self._link.tell("store", wire.Sources(texts=texts))
        header = plain(loaded.header)
        config = self._config
        ours = {"run": config.name, "namespace": config.namespace, "uid": config.uid, "source": pins}
        header["eval"]["metadata"] = {**header["eval"].get("metadata", {}), "evalrun": ours}
        return wire.LogPlan(
            entry=loaded.entry.name,
            file=Path(loaded.header.location).name,
            header=header,
            max_samples=loaded.task.max_samples,
            samples=selected,
        )

    async def _find(self, loaded: LoadedTask, wanted: list[wire.Selected]) -> list[Sample]:
        try:
            found = matching.match(wanted, loaded.task.dataset, self._identities, loaded.has_own_id)
        except matching.AmbiguousError as error:
            raise _changed(
                "DatasetChanged",
                f"task {loaded.entry.name}: sample {error} can't be told from others that may differ from it; "
                "give each sample an id of its own that is the same on every load",
            ) from error
        missing = [position for position, sample in enumerate(found) if sample is None]
        for start in range(0, len(missing), _BATCH):
            batch = {position: wanted[position] for position in missing[start : start + _BATCH]}
            request = wire.Sources(texts={selected.source: "" for selected in batch.values()})
            texts = (await self._link.ask("fetch", request, wire.Sources)).texts
            for position, selected in batch.items():
                sample = found[position] = Sample.model_validate(json.loads(texts[selected.source]))
                # The copy may be a stub, or name files that this worker lacks or that hold something else here.
                if selected.source != selected.digest and self._identities.of(sample).digest != selected.digest:
                    raise _changed(
                        "DatasetChanged",
                        f"task {loaded.entry.name} no longer yields sample {selected.id}, which couldn't be stored "
                        "(it is large, its local files differ, or its metadata isn't JSON); give the task a fixed seed",
                    )
        return [
            sample if sample.id == each.id else sample.model_copy(update={"id": each.id})
            for sample, each in zip(found, wanted, strict=True)
            if sample
        ]

    def _plan(self, loaded: LoadedTask, sample: Sample) -> Plan | None:
        spec = loaded.header.eval
        return redirect.plan(self._translator, spec.task, spec.sandbox, loaded.folder, sample)

    def _shape(self, plan: Plan | None) -> str | None:
        if plan is None:
            return None
        if id(plan) not in self._shape_keys:
            key = sha256(wire.encode(plan.spec.dump()))[:16]
            self._shape_keys[id(plan)] = plan, key  # Holding the plan keeps its id from being used again.
            self._shapes[key] = plan.spec
        return self._shape_keys[id(plan)][1]


def _code() -> dict[str, str]:
    """Installed packages by version, and the imported files of the working directory by hash."""
    code: dict[str, str] = {}
    for folder in filter(os.path.isdir, sys.path):
        for found in Path(folder).glob("*.dist-info"):
            name, _, version = found.stem.partition("-")
            code.setdefault(name, version)
    here = f"{Path.cwd()}{os.sep}"
    for module in list(sys.modules.values()):
        file = vars(module).get("__file__") if hasattr(module, "__dict__") else None
        if isinstance(file, str) and file.startswith(here) and "site-packages" not in file and os.path.isfile(file):
            code[file.removeprefix(here)] = sha256(Path(file).read_bytes())
    return code


def _changed(reason: str, message: str) -> RefusalError:
    return RefusalError(reason, f"{message}; a run never mixes two versions", lasting=True)
