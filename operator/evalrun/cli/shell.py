"""`evalrun shell`: finds a sample's pod, and leaves the terminal to kubectl."""

import os
import shutil
import sys
from typing import NoReturn

from evalrun import kube
from evalrun.api import names
from evalrun.api.sandbox import SandboxPhase
from evalrun.cli import lookup
from evalrun.cli.feed import Choice
from evalrun.cli.output import CliError, UsageError
from evalrun.controller.manifests.sandbox import TASK

_BEST_SHELL = ["sh", "-c", "command -v bash >/dev/null && exec bash; exec sh"]


def _is_ending(metadata: kube.Object) -> bool:
    return "deletionTimestamp" in metadata or names.RETIRED_ANNOTATION in metadata["annotations"]


def _subject(annotations: dict[str, str]) -> tuple[Choice, str | None]:
    """With the number of its log, since two logs may have one task and model."""
    sample, _, epoch = annotations[names.SAMPLE_ANNOTATION].rpartition("/")
    task, model = annotations.get(names.TASK_ANNOTATION), annotations.get(names.MODEL_ANNOTATION)
    return Choice(sample, int(epoch) if epoch.isdecimal() else None, task, model), annotations.get(names.LOG_ANNOTATION)


async def find_pod(api: kube.Api, namespace: str, run: str, choice: Choice, service: str | None) -> str:
    uid = (await lookup.get_run(api, namespace, run))["metadata"]["uid"]
    sandboxes = await api.list(kube.EVAL_SANDBOX, namespace, {names.RUN_UID_LABEL: uid})
    # Where a failed attempt's sandbox is kept, the newer one takes its place.
    pods = {
        _subject(each["metadata"]["annotations"]): each["status"]["services"]
        for each in sorted(sandboxes, key=lambda each: each["metadata"]["creationTimestamp"])
        if each["status"]["phase"] == SandboxPhase.READY and not _is_ending(each["metadata"])
    }
    chosen = [found for (subject, _), found in pods.items() if choice.takes(subject._asdict())]
    if len(chosen) > 1:
        raise UsageError(f"{len(chosen)} sandboxes have {choice}: choose with --epoch, --task or --model")
    if not chosen:
        listed = sorted({f"{subject.id}/{subject.epoch}" for subject, _ in pods})
        others = f"these have one: {', '.join(listed[:10])}" if pods else "sandbox.keepOnFailure keeps failed ones"
        raise CliError(f"no sample of {run} with {choice} has a sandbox now; {others}")
    services = {each["name"]: str(each["pod"]) for each in chosen[0]}
    if service and service not in services:
        raise CliError(f"the sandbox has no service {service}; it has {', '.join(services)}")
    return services[service or next(iter(services))]


def enter(context: str | None, namespace: str, pod: str, command: list[str] | None) -> NoReturn:
    if not (kubectl := shutil.which("kubectl")):
        raise CliError(f"a shell needs kubectl on the PATH; the sample's pod is {pod}")
    options = [f"--namespace={namespace}", f"--container={TASK}", "--stdin", f"--tty={sys.stdin.isatty()}".lower()]
    options += [f"--context={context}"] if context else []
    os.execv(kubectl, [kubectl, "exec", *options, pod, "--", *(command or _BEST_SHELL)])
