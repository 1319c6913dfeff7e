"""Changes to a run that exists."""

import asyncio
import secrets
import time
from datetime import UTC, datetime

from evalrun import kube
from evalrun.api import names
from evalrun.api.run import EvalRunSpec
from evalrun.api.status import Phase
from evalrun.cli import lookup
from evalrun.cli.output import CliError
from evalrun.controller.progress import why_no_retry


async def set_spec(api: kube.Api, namespace: str, name: str, **fields: bool) -> None:
    phase = lookup.status_of(await lookup.get_run(api, namespace, name)).phase
    if phase.finished:
        raise CliError(f"{name} has already ended as {phase}")
    await api.patch(kube.EVAL_RUN, namespace, name, {"spec": fields})


async def retry(api: kube.Api, namespace: str, name: str) -> None:
    resource = await lookup.get_run(api, namespace, name)
    status = lookup.status_of(resource)
    samples = status.samples
    if not status.phase.finished:
        raise CliError(f"{name} is {status.phase}: only a run that has ended can be retried")
    if status.phase is Phase.CANCELLED:
        raise CliError(f"{name} was cancelled, and that is for good: start a new run")
    if status.results and not samples.errored and all(result.status == "success" for result in status.results):
        raise CliError(f"{name} has no errored samples")
    if status.volume is None or not await api.get(kube.VOLUME_CLAIM, namespace, status.volume):
        raise CliError(f"{name} has no volume, and so nothing to go on from: start a new run")
    # A cancel that came after the logs were written changed nothing, but would stop the retry.
    spec = EvalRunSpec.model_validate(resource["spec"] | {"cancel": False}, extra="ignore")
    if obstacle := why_no_retry(spec, status, time.time()):
        raise CliError(f"{name} can't be retried: {obstacle}")
    value = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}-{secrets.token_hex(2)}"
    patch: kube.Object = {"metadata": {"annotations": {names.RETRY_ANNOTATION: value}}}
    if resource["spec"].get("cancel"):
        patch["spec"] = {"cancel": False}
    await api.patch(kube.EVAL_RUN, namespace, name, patch)


async def delete_run(api: kube.Api, namespace: str, name: str, uid: str) -> None:
    """Returns once it is gone, which for a running one is after its logs are written."""
    await api.delete(kube.EVAL_RUN, namespace, name, uid=uid)
    while True:
        resource = await api.get(kube.EVAL_RUN, namespace, name)
        if resource is None or resource["metadata"]["uid"] != uid:
            return
        await asyncio.sleep(0.25)


async def delete_volume(api: kube.Api, namespace: str, uid: str) -> None:
    # Even a reader that has ended holds its volume back.
    for reader in await api.list(kube.POD, namespace, {names.RUN_UID_LABEL: uid, names.ROLE_LABEL: names.Role.READER}):
        await api.delete(kube.POD, namespace, reader["metadata"]["name"], grace=1)
    await api.delete(kube.VOLUME_CLAIM, namespace, names.volume_name(uid))
