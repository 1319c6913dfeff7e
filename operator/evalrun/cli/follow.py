"""Follows a run in the cluster to its end."""

import asyncio
import time
from collections.abc import AsyncIterator
from pathlib import Path

from evalrun import kube
from evalrun.api import names
from evalrun.api.status import EvalRunStatus, Phase
from evalrun.cli import display, lookup
from evalrun.cli.download import download_logs
from evalrun.cli.output import CliError, note, say

POLL_SECONDS = 0.5
OUTAGE_SECONDS = 300
STALL_SECONDS = 30
"""A run that only the user can help ends the wait, unless what it lacks is applied just after it."""


async def statuses(api: kube.Api, namespace: str, name: str) -> AsyncIterator[EvalRunStatus]:
    """The status at every poll, up to the last. It rides out a restart of the API server."""
    resource = await lookup.get_run(api, namespace, name)
    uid, answered = resource["metadata"]["uid"], time.monotonic()
    while True:
        status = lookup.status_of(resource)
        retry = resource["metadata"].get("annotations", {}).get(names.RETRY_ANNOTATION)
        if not status.phase.finished:
            yield status
        elif retry in (None, status.last_retry):
            yield status
            return
        else:  # This end is about to be undone.
            yield status.model_copy(update={"phase": Phase.PENDING, "conditions": []})
        await asyncio.sleep(POLL_SECONDS)
        try:
            current = await api.get(kube.EVAL_RUN, namespace, name)
        except kube.ApiError as error:
            # A restarting API server forbids everything for a moment.
            if not (error.transient or error.status == 403) or time.monotonic() - answered > OUTAGE_SECONDS:
                raise
            continue
        if current is None or current["metadata"]["uid"] != uid:
            raise CliError(f"{name} was deleted; `evalrun download {name} --uid {uid[:8]}` fetches what it had done")
        resource, answered = current, time.monotonic()


async def follow(api: kube.Api, namespace: str, name: str, folder: Path | None) -> None:
    """Returns if the run succeeds. Its logs go to `folder`."""
    again = f"`evalrun wait {name} -n {namespace}`"
    try:
        with display.progress() as show:
            moving = time.monotonic()
            async for status in statuses(api, namespace, name):
                show(status)
                if status.phase.finished or not display.holds(status, "Stalled"):
                    moving = time.monotonic()
                elif time.monotonic() - moving > STALL_SECONDS:
                    raise CliError(f"{name} is stalled: {display.headline(status)}. Fix that, then {again}")
    except asyncio.CancelledError:
        note(f"{name} goes on: {again} follows it, and `evalrun cancel {name} -n {namespace}` ends it.")
        raise
    display.results(status)
    failure = display.failure(name, status)
    try:
        for path in await download_logs(api, namespace, name, folder) if folder and status.results else ():
            say(path)
    except (CliError, kube.ApiError, OSError) as error:
        if failure is None:
            raise
        note(f"The logs weren't downloaded: {error}", "yellow")
    if failure:
        raise failure
