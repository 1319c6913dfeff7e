"""Loads each task for each model, and has Inspect plan it exactly as for a plain run, without running a sample."""

import contextlib
import itertools
import os
import tempfile
import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from inspect_ai import Task, TaskSource, eval_async, task_with
from inspect_ai.dataset import Sample
from inspect_ai.log import EvalLog
from inspect_ai.model import GenerateConfig, Model, get_model
from inspect_ai.scorer import Scorer
from inspect_ai.solver import SolverSpec
from inspect_ai.util import display_type, registry_info

from evalrun.api.options import GenerateOptions
from evalrun.api.run import EvalRunSpec, ModelSettings, TaskSpec
from evalrun.worker import importing, redirect
from evalrun.worker.refusal import RefusalError

_numbered: dict[int, Sample] = {}
"""Samples that came without an id, by `id()`. A package may hand the same ones to its next task, numbered by then."""


@dataclass
class LoadedTask:
    """One task on one model, which makes one log."""

    entry: TaskSpec
    task: Task
    """With its model, solver and generation settings bound."""
    folder: Path
    header: EvalLog
    scorers: dict[str, Scorer]
    """Those that run, by the name of their score."""

    def has_own_id(self, sample: Sample) -> bool:
        """Inspect numbers the others by their position, which a shuffle changes."""
        return id(sample) not in _numbered


def eval_arguments(spec: EvalRunSpec) -> dict[str, Any]:
    """What every call of `eval()` gets. Inspect's own log is scratch, since the recorder writes the real one."""
    options = {name: value for name, value in spec.options.dump().items() if name not in GenerateOptions.model_fields}
    roles = {role: _model(spec, name, {}) for role, name in spec.model_roles.items()}
    return {
        **options,
        "model_roles": roles or None,
        "log_dir": tempfile.mkdtemp(prefix="inspect-"),
        "ctl_server": False,
    }


async def load(spec: EvalRunSpec) -> list[LoadedTask]:
    os.environ["INSPECT_DISPLAY"] = "none"
    display_type()  # Reads that variable, which `eval_async` itself would not.
    arguments = eval_arguments(spec)
    generate = {name: value for name, value in spec.options.dump().items() if name in GenerateOptions.model_fields}
    models = {name: _model(spec, name, generate) for name in spec.models}
    loaded: list[LoadedTask] = []
    for entry in spec.tasks:
        for name, model in models.items():
            config = generate | spec.model_settings.get(name, ModelSettings()).config.dump()
            with _refusing("TaskLoadFailed", f"task {entry.name}"):
                loaded += await _load(entry, model, config, arguments)
    return loaded


class _Entry(TaskSource):
    """Inspect asks a source for its tasks once the model is active, which a task may need while it is made."""

    def __init__(self, entry: TaskSpec) -> None:
        self._entry = entry
        self.tasks: list[tuple[Task, Path]] = []
        self.solver_args = dict(entry.solver_args)
        """Inspect reads these after the tasks, whose files may be where the solver is defined."""

    def initial_tasks(self) -> list[Task]:
        self.tasks = list(importing.create_tasks(self._entry.name, self._entry.args))
        for task, _ in self.tasks:
            if task.sample_source:
                message = f"task {task.name}: a SampleSource dataset can't be fixed in advance"
                raise RefusalError("Unsupported", message, lasting=True)
            # `checkpoint=False` is kept as a config too, of a class that isn't public. A sample's switches nothing on.
            if task.checkpoint and type(task.checkpoint) is not type(Task(checkpoint=False).checkpoint):
                message = f"task {task.name} sets checkpoint, but EvalRun starts an interrupted sample afresh"
                raise RefusalError("Unsupported", f"{message}; remove it, or set checkpoint=False", lasting=True)
            redirect.check_provider(task.sandbox, task.name)
            _numbered.update((id(sample), sample) for sample in task.dataset if sample.id is None)
        if self._entry.solver:
            self.solver_args.update(importing.solver_arguments(self._entry.solver, self._entry.solver_args))
        return [task for task, _ in self.tasks]


async def _load(entry: TaskSpec, model: Model, config: dict[str, Any], arguments: dict[str, Any]) -> list[LoadedTask]:
    source = _Entry(entry)
    headers = await eval_async(
        source,
        model=model,
        solver=SolverSpec(entry.solver, source.solver_args, source.solver_args) if entry.solver else None,
        epochs=entry.epochs,
        limit=entry.limit,
        sample_id=entry.sample_ids or None,
        run_samples=False,
        log_header_only=True,
        **arguments,
        **config,
    )
    loaded = []
    for (task, folder), header in zip(source.tasks, headers, strict=True):
        if header.error:
            raise RuntimeError(header.error.message)
        task_with(task, model=task.model or model, config=task.config.merge(GenerateConfig(**config)))
        if entry.solver:
            task_with(task, solver=importing.create_solver(entry.solver, source.solver_args))
        scorers = _named_scorers(task, header) if arguments.get("score", True) else {}
        loaded.append(LoadedTask(entry, task, folder, header, scorers))
    return loaded


def _named_scorers(task: Task, header: EvalLog) -> dict[str, Scorer]:
    """As Inspect names them: a repeated name gets a number."""
    named: dict[str, Scorer] = {}
    for scorer, logged in zip(task.scorer or [], header.eval.scorers or [], strict=True):
        base = logged.score_name or registry_info(scorer).name.split("/", 1)[-1]
        candidates = (f"{base}{number or ''}" for number in itertools.count())
        named[next(name for name in candidates if name not in named)] = scorer
    return named


def _model(spec: EvalRunSpec, name: str, generate: dict[str, Any]) -> Model:
    settings = spec.model_settings.get(name, ModelSettings())
    with _refusing("ModelUnavailable", f"model {name}"):
        config = GenerateConfig(**generate | settings.config.dump())
        return get_model(name, config=config, base_url=settings.base_url, **settings.args)


@contextlib.contextmanager
def _refusing(reason: str, subject: str) -> Iterator[None]:
    try:
        yield
    except RefusalError:
        raise
    except (Exception, SystemExit) as error:
        own = [
            frame
            for frame in traceback.extract_tb(error.__traceback__)
            if Path(frame.filename).is_relative_to(Path.cwd())
        ]
        own = [frame for frame in own if "site-packages" not in frame.filename and frame.filename.startswith("/")]
        where = f" ({Path(own[-1].filename).name}, line {own[-1].lineno})" if own else ""
        raise RefusalError(reason, f"{subject}: {type(error).__name__}: {str(error).strip()}{where}") from error
