"""Finds how each image starts, once for each run: from a record, its registry, or a pod that describes it."""

import asyncio
import base64
import hashlib
import platform
from dataclasses import dataclass, field

import aiohttp
import orjson
import structlog

from evalrun import kube, oci
from evalrun.api.sandbox import ImageConfig, Service
from evalrun.controller import diagnose
from evalrun.controller.cluster import Cluster
from evalrun.controller.diagnose import Trouble
from evalrun.controller.manifests.common import Context
from evalrun.controller.manifests.sandbox import describe_pod
from evalrun.controller.observe import Pod, Run, SandboxRef

log = structlog.get_logger()

_REGISTRY_TIMEOUT = aiohttp.ClientTimeout(total=10, connect=3)
_OWN_ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine(), platform.machine())
_OBSERVER = "observer"


@dataclass
class Lookup:
    config: ImageConfig | None = None
    refusal: Trouble | None = None
    waiting: Trouble | None = None
    has_room: bool = False
    """It needs no pod, or has one. Until then, the sandboxes that wait for it could take the last of the quota."""
    waiters: set[SandboxRef] = field(default_factory=set)


class ImageConfigs:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._lookups: dict[str, dict[str, Lookup]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        cluster.runs.listeners.append(self._forget_finished)

    def look_up(self, context: Context, service: Service, waiter: SandboxRef) -> Lookup:
        """What is known now. The sandbox is woken when that changes."""
        lookups = self._lookups.setdefault(context.run.uid, {})
        key = hashlib.sha256(f"{service.image} {service.architecture}".encode()).hexdigest()[:10]
        if (lookup := lookups.get(key)) is None:
            lookup = lookups[key] = Lookup()
            task = asyncio.create_task(self._resolve(context, service, key, lookup))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        if not (lookup.config or lookup.refusal):
            lookup.waiters.add(waiter)
        return lookup

    def _forget_finished(self, run: Run, gone: bool) -> None:
        if gone or run.status.phase.finished:
            self._lookups.pop(run.uid, None)

    async def _resolve(self, context: Context, service: Service, key: str, lookup: Lookup) -> None:
        structlog.contextvars.unbind_contextvars("sandbox", "sample")
        try:
            try:
                lookup.config = await self._read(context, service)
            except oci.ImageError as error:
                log.info("asking a pod how the image starts", image=service.image, because=str(error))
                await self._describe(context, service, f"{context.run.prefix}-describe-{key}", lookup, str(error))
        except Exception:
            log.exception("can't look up an image", image=service.image)
            await asyncio.sleep(2)
        if not (lookup.config or lookup.refusal):
            self._lookups.get(context.run.uid, {}).pop(key, None)  # Whoever still waits starts again.
        lookup.has_room = True
        self._wake(lookup)
        lookup.waiters.clear()

    async def _read(self, context: Context, service: Service) -> ImageConfig:
        api, reference = self._cluster.api, oci.Reference.parse(service.image)
        if record := await api.get(kube.CONFIG_MAP, context.settings.namespace, reference.record_name):
            return ImageConfig.model_validate_json(record["data"][oci.RECORD_KEY])
        if service.pull_policy == "Never":
            raise oci.ImageError("it is never pulled")
        secrets = [await api.get(kube.SECRET, context.run.namespace, name) for name in context.sandbox_pull_secrets]
        encoded = (secret.get("data", {}).get(".dockerconfigjson") for secret in secrets if secret)
        login = oci.find_login((orjson.loads(base64.b64decode(each)) for each in encoded if each), reference)
        architecture = service.architecture or _OWN_ARCHITECTURE
        async with aiohttp.ClientSession(timeout=_REGISTRY_TIMEOUT) as session:
            return await oci.fetch_config(session, reference, architecture, login, context.settings.insecure_registries)

    async def _describe(self, context: Context, service: Service, name: str, lookup: Lookup, why: str) -> None:
        """Sets the config or the refusal, unless the pod is lost or nobody waits any longer."""
        cluster, pod = self._cluster, None
        while any(cluster.sandboxes.get(waiter.uid) for waiter in lookup.waiters):
            if pod is None:
                try:
                    pod = await cluster.ensure_pod(context.run.namespace, describe_pod(context, name, service))
                except kube.ApiError as error:
                    self._update(lookup, diagnose.refusal(error), has_room=False)
                    await asyncio.sleep(1)
                    continue
            pod = cluster.pods.get(pod.uid)
            if pod is None or pod.deleted or pod.reason:
                await asyncio.sleep(1)
                break
            if token := diagnose.token(pod):
                lookup.refusal = token
                break
            self._update(lookup, diagnose.obstacle(pod), has_room=True)
            if pod.container(_OBSERVER).state == "terminated":
                _conclude(lookup, pod, service.image, why)
                break
            await asyncio.sleep(0.1)
        if pod:
            await cluster.remove(pod)

    def _update(self, lookup: Lookup, waiting: Trouble | None, *, has_room: bool) -> None:
        if (lookup.waiting, lookup.has_room) != (waiting, has_room):
            lookup.waiting, lookup.has_room = waiting, has_room
            self._wake(lookup)

    def _wake(self, lookup: Lookup) -> None:
        for waiter in lookup.waiters:
            self._cluster.sandbox_queue.wake(waiter)


def _conclude(lookup: Lookup, pod: Pod, image: str, why: str) -> None:
    observer = pod.container(_OBSERVER)
    try:
        answer = orjson.loads(observer.message)
    except orjson.JSONDecodeError:
        answer = {"error": f"its observer ended with code {observer.exit_code}"}
    if "error" not in answer:
        lookup.config = ImageConfig.model_validate(answer)
    else:
        lookup.refusal = Trouble(
            "ImageConfigUnknown",
            f"can't tell how {image} starts: {why}, and a pod couldn't find out ({answer['error']}). "
            "Make its registry readable by the operator, or use `evalrun images record`",
        )
