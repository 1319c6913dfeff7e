"""Creates tasks and solvers from names as `inspect eval` takes them."""

import contextlib
import hashlib
import importlib.metadata
import importlib.util
import sys
from collections.abc import Iterator
from pathlib import Path
from types import FunctionType
from typing import Any

from inspect_ai import Task, list_tasks
from inspect_ai.agent import as_solver
from inspect_ai.solver import Solver
from inspect_ai.util import registry_create, registry_info

from evalrun.worker import floats


def create_tasks(name: str, arguments: dict[str, Any]) -> Iterator[tuple[Task, Path]]:
    """Each task, with the folder that its relative paths start from."""
    location, _, function = name.partition("@")
    if not (function or location.endswith(".py") or Path(location).is_dir()):
        yield _create_task(name, arguments), Path.cwd()
        return
    if not Path(location).exists():
        raise FileNotFoundError(f"there is no {location} in the working directory, which has: {_listing()}")
    found = list_tasks(location, absolute=True, root_dir=Path.cwd())
    chosen = [info for info in found if function in ("", info.name)]
    # Listing only parses a file, so importing one that shows no task is what tells why.
    for file in dict.fromkeys(info.file for info in chosen) or [location] * Path(location).is_file():
        with _imported(Path(file).absolute()) as folder:
            created = [_create_task(info.name, arguments) for info in chosen if info.file == file]
        yield from ((task, folder) for task in created)
    if not chosen:
        raise LookupError(
            f"{location} has no task {function}; it has: {', '.join(info.name for info in found) or 'none'}"
        )


def create_solver(name: str, arguments: dict[str, Any]) -> Solver:
    """Inspect has imported its file by now."""
    location, _, function = name.rpartition("@")
    if function.endswith(".py"):
        raise LookupError(f"name the solver in full, as {name}@function")
    with contextlib.chdir(Path(location).parent):
        try:
            return registry_create("solver", function, **arguments)
        except LookupError:
            return as_solver(registry_create("agent", function, **arguments))


def solver_arguments(name: str, arguments: dict[str, Any]) -> dict[str, Any]:
    location, _, function = name.rpartition("@")
    with _imported(Path(location).absolute()) if arguments and Path(location).is_file() else contextlib.nullcontext():
        return _with_floats(("solver", "agent"), function, arguments)


def _create_task(name: str, arguments: dict[str, Any]) -> Task:
    return registry_create("task", name, **_with_floats(("task",), name, arguments))


def _with_floats(kinds: tuple[str, ...], name: str, arguments: dict[str, Any]) -> dict[str, Any]:
    """Inspect's registry doesn't give out its functions, so they are looked for in the modules, newest first."""
    if not arguments:
        return arguments
    package, slash, _ = name.partition("/")
    for entry in importlib.metadata.entry_points(group="inspect_ai") if slash else ():
        if package in (entry.name, entry.module.partition(".")[0]):
            with contextlib.suppress(Exception):  # Inspect tries it next, and says what is wrong.
                entry.load()
    for module in reversed(list(sys.modules.values())):
        for value in list(getattr(module, "__dict__", {}).values()):
            if type(value) is FunctionType and hasattr(value, "__wrapped__"):
                with contextlib.suppress(ValueError):  # It isn't registered.
                    info = registry_info(value)
                    if info.type in kinds and info.name in (name, f"inspect_ai/{name}"):
                        return floats.restore(value, arguments)
    return arguments


@contextlib.contextmanager
def _imported(file: Path) -> Iterator[Path]:
    """Runs the file, and stays in its folder for as long as Inspect would."""
    name = f"evalrun_task_{hashlib.sha256(bytes(file)).hexdigest()[:12]}"
    spec = importlib.util.spec_from_file_location(name, file)
    if not spec or not spec.loader:
        raise ImportError(f"{file.name} is not a Python file")
    sys.modules.pop(name, None)  # So that it is the newest.
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    sys.path.append(str(file.parent))
    try:
        with contextlib.chdir(file.parent):
            spec.loader.exec_module(module)
            yield file.parent
    finally:
        sys.path.remove(str(file.parent))


def _listing() -> str:
    return ", ".join(sorted(path.name for path in Path.cwd().iterdir())[:20]) or "nothing"
