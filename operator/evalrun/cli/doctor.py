"""`evalrun doctor`: tries a cluster with a run of one sample, and says how far that got."""

import asyncio
import contextlib
import json
import secrets
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from evalrun import kube
from evalrun.api import names
from evalrun.api.status import EvalRunStatus, Phase
from evalrun.cli import control, display, follow, lookup, submit
from evalrun.cli.download import download_logs
from evalrun.cli.manifest import Manifest
from evalrun.cli.output import CliError, Format, dump, note, one_line, say
from evalrun.controller.manifests.run import RUN_KEY

CHECKS = {
    "crds": "EvalRun and EvalSandbox are installed",
    "operator": "the operator watches this namespace",
    "storage": "a run gets its volume",
    "runner": "the recorder and a worker are pulled, start and reach each other",
    "sandbox": "a sandbox is pulled and starts",
    "isolation": "NetworkPolicy is enforced, and a command runs in the sandbox",
    "download": "logs can be downloaded",
}
PATIENCE_SECONDS = 20
"""For the operator to see the run, and for a stall to clear."""
CLEANUP_SECONDS = 120

_NOT_ISOLATED = "IsolationNotEnforced"
_FAILING = ("ImagePull", "AdmissionRefused", "ProofIncomplete")
_TASK = """
from inspect_ai import Task, task
from inspect_ai.dataset import Sample

@task
def doctor():
    return Task(dataset=[Sample(input="unused", setup="true")], solver=[], sandbox="docker")
"""

Passed = Callable[[str], None]


async def doctor(api: kube.Api, namespace: str, timeout: int, form: Format) -> None:
    results = {name: {"check": name, "result": "skipped", "message": text} for name, text in CHECKS.items()}

    def settle(name: str, result: str, message: str) -> None:
        if results[name]["result"] == "skipped":
            results[name] |= {"result": result, "message": message}
            if form is Format.TEXT:
                say(f"{result:<8}{name:<11}{one_line(message)}", "green" if result == "ok" else "red")

    failed = None
    try:
        await _try_out(api, namespace, timeout, lambda name: settle(name, "ok", CHECKS[name]))
    except (CliError, kube.ApiError) as error:
        if not (failed := next((name for name, each in results.items() if each["result"] == "skipped"), None)):
            raise
        settle(failed, "failed", str(error))
    if form is not Format.TEXT:
        dump(list(results.values()), form)
    if failed:
        raise CliError(f"namespace {namespace} failed the {failed} check")


async def _try_out(api: kube.Api, namespace: str, timeout: int, passed: Passed) -> None:
    for kind in (kube.EVAL_RUN, kube.EVAL_SANDBOX):
        await lookup.installed(api.list(kind, namespace, {names.RUN_LABEL: "evalrun-doctor"}))
    passed("crds")
    name = f"evalrun-doctor-{secrets.token_hex(3)}"
    try:
        await submit.create(api, namespace, _manifest(name, timeout))
        await _watch(api, namespace, name, timeout, passed)
        configs = await api.list(kube.CONFIG_MAP, namespace, {names.RUN_LABEL: name})
        if not any(json.loads(each["data"].get(RUN_KEY, "{}")).get("proveIsolation") for each in configs):
            raise CliError("the chart's isolation.prove is false, so nothing shows that sandboxes are isolated")
        passed("isolation")
        with tempfile.TemporaryDirectory() as folder:
            await download_logs(api, namespace, name, Path(folder))
        passed("download")
    finally:
        await _clean_up(api, namespace, name)


async def _watch(api: kube.Api, namespace: str, name: str, timeout: int, passed: Passed) -> None:
    started = moving = time.monotonic()
    async for status in follow.statuses(api, namespace, name):
        now = time.monotonic()
        if status.observed_generation > 0:
            passed("operator")
        volume = status.volume and await api.get(kube.VOLUME_CLAIM, namespace, status.volume)
        if volume and volume["status"]["phase"] == "Bound":
            passed("storage")
        if status.samples.total:
            passed("runner")
        if status.phase is Phase.SUCCEEDED or display.reason(status) == _NOT_ISOLATED:
            passed("sandbox")
        moving = moving if _stuck(status) else now
        if status.phase is Phase.SUCCEEDED:
            return
        if status.phase.finished or now - moving > PATIENCE_SECONDS or now - started > timeout:
            raise CliError("; ".join([display.headline(status), *display.obstacles(status)]))


def _stuck(status: EvalRunStatus) -> bool:
    failing = any(each.reason in _FAILING for each in status.waiting) or display.reason(status) in _FAILING
    return status.observed_generation < 0 or failing or bool(display.holds(status, "Stalled"))


async def _clean_up(api: kube.Api, namespace: str, name: str) -> None:
    with contextlib.suppress(CliError):  # It was never created.
        uid = (await lookup.find(api, namespace, name)).uid
        try:
            await asyncio.wait_for(control.delete_run(api, namespace, name, uid), CLEANUP_SECONDS)
        except TimeoutError:
            note(f"{name} is still being deleted.", "yellow")
        await control.delete_volume(api, namespace, uid)


def _manifest(name: str, timeout: int) -> Manifest:
    spec = {
        "source": {"configMap": name},
        "tasks": [{"name": "doctor.py"}],
        "models": ["none/none"],
        "deadlineSeconds": timeout + 60,  # In case this command is killed.
    }
    run = {"apiVersion": names.API_VERSION, "kind": "EvalRun", "metadata": {"name": name}, "spec": spec}
    return Manifest(run, [{"metadata": {"name": name}, "data": {"doctor.py": _TASK}}], Path.cwd())
