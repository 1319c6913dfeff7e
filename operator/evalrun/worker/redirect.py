"""Finds the sandbox that Inspect's `docker` or `local` provider would give a sample, and plans ours from it."""

import os
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from inspect_ai.dataset import Sample
from inspect_ai.util import ComposeConfig, SandboxEnvironmentSpec

from evalrun.api.control import RunConfig
from evalrun.compose import ComposeError, Plan, Settings, Translator
from evalrun.worker.refusal import RefusalError

_DOCKER_FILES = ("compose.yaml", "compose.yml", "docker-compose.yaml", "docker-compose.yml", "Dockerfile")


def check_provider(sandbox: SandboxEnvironmentSpec | None, task: str) -> None:
    if sandbox and sandbox.type not in ("docker", "local"):
        message = f"task {task} asks for the {sandbox.type} sandbox provider; EvalRun stands in for docker and local"
        raise RefusalError("Unsupported", message, lasting=True)


def translator(config: RunConfig, root: Path) -> Translator:
    sandbox = config.spec.sandbox
    env = {name: os.environ[name] for name in sandbox.compose_env if name in os.environ}
    return Translator(Settings(sandbox, sandbox.image or config.default_image, env, root))


def plan(
    translator: Translator, task: str, of_task: SandboxEnvironmentSpec | None, folder: Path, sample: Sample
) -> Plan | None:
    """`of_task` is as Inspect resolved it for the header, with a Compose file beside the task found."""
    check_provider(sample.sandbox, task)
    if not (chosen := of_task or sample.sandbox):
        return None
    config: Path | Mapping[str, Any] | None = None
    if chosen.type == "docker":
        if sample.sandbox and sample.sandbox.config is not None:
            config = _config(sample.sandbox.config, folder)
        else:
            config = _config(chosen.config, Path.cwd()) if chosen.config is not None else _discover(Path.cwd())
    try:
        return translator.translate(config, folder, {**(sample.metadata or {}), "__sample_id__": sample.id})
    except ComposeError as error:
        raise RefusalError("ComposeRefused", f"task {task}, sample {sample.id}: {error}", lasting=True) from error


def _config(config: object, folder: Path) -> Path | Mapping[str, Any]:
    if isinstance(config, ComposeConfig):
        return config.model_dump(mode="json", by_alias=True, exclude_none=True)
    if isinstance(config, str):
        return folder / config if (folder / config).exists() else Path(config).absolute()
    message = f"a sandbox config of type {type(config).__name__} belongs to another provider"
    raise RefusalError("Unsupported", message, lasting=True)


@cache
def _discover(folder: Path) -> Path | None:
    return next((folder / name for name in _DOCKER_FILES if (folder / name).is_file()), None)
