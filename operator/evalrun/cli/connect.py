"""Reaches a run's recorder, or a reader of its volume, through the API server's port-forward."""

import asyncio
import contextlib
import json
import secrets
from collections.abc import AsyncIterator

import aiohttp

from evalrun import kube
from evalrun.api import names
from evalrun.api.names import Role
from evalrun.cli import lookup, private
from evalrun.cli.output import CliError
from evalrun.sidecar import layout

START_SECONDS = 180
READER_SECONDS = 3600
"""Ends a reader whose command was killed before it could remove it."""

_DATA = b"\0"
"""Each message of a port-forward starts with its channel. The other channel carries errors."""
_HOPELESS = ("ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "CreateContainerConfigError")


class PodGoneError(CliError):
    """Asking again may find another pod."""


@contextlib.asynccontextmanager
async def recorder_session(
    api: kube.Api, namespace: str, run: str, uid: str | None = None
) -> AsyncIterator[aiohttp.ClientSession]:
    """Its requests go to the recorder or a reader, which has just answered."""
    found = await lookup.find(api, namespace, run, uid)
    async with _serving_pod(api, namespace, run, found) as pod, _Tunnel(api, namespace, pod).session() as session:
        yield session


@contextlib.asynccontextmanager
async def _serving_pod(api: kube.Api, namespace: str, run: str, found: lookup.Found) -> AsyncIterator[str]:
    labels = {names.RUN_UID_LABEL: found.uid, names.ROLE_LABEL: Role.RECORDER}
    if recorders := [pod for pod in await api.list(kube.POD, namespace, labels) if not _over(pod)]:
        yield recorders[0]["metadata"]["name"]
        return
    if found.volume is None:
        raise CliError(f"{run} has no volume: see `evalrun status {run}`")
    name = f"{names.prefix(run, found.uid)}-reader-{secrets.token_hex(3)}"
    try:
        await api.create(kube.POD, namespace, reader(name, found.volume))
        yield name
    finally:
        await api.delete(kube.POD, namespace, name, grace=1)


def reader(name: str, volume: kube.Object) -> kube.Object:
    claim, user = volume["metadata"], layout.PROXY_UID
    container = {
        "name": Role.READER,
        "image": claim["annotations"][names.READER_IMAGE_ANNOTATION],
        "imagePullPolicy": "IfNotPresent",
        "command": ["python", "-m", "evalrun.recorder", "read"],
        "resources": {"requests": {"cpu": "50m", "memory": "128Mi"}, "limits": {"cpu": "1", "memory": "2Gi"}},
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [{"name": "data", "mountPath": names.DATA_DIR}, {"name": "tmp", "mountPath": "/tmp"}],
    }
    placement = json.loads(claim["annotations"].get(names.READER_PLACEMENT_ANNOTATION, "{}"))
    labels = {key: claim["labels"][key] for key in (names.RUN_LABEL, names.RUN_UID_LABEL)}
    return {
        "metadata": {"name": name, "labels": labels | {names.ROLE_LABEL: Role.READER}},
        "spec": {
            **{field: placement.get(field) for field in names.READER_PLACEMENT},
            "restartPolicy": "Never",
            "activeDeadlineSeconds": READER_SECONDS,
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "securityContext": {
                "runAsNonRoot": True,
                "runAsUser": user,
                "runAsGroup": user,
                "fsGroup": user,
                "fsGroupChangePolicy": "OnRootMismatch",
                "seccompProfile": {"type": "RuntimeDefault"},
            },
            "containers": [container],
            "volumes": [
                {"name": "data", "persistentVolumeClaim": {"claimName": claim["name"]}},
                {"name": "tmp", "emptyDir": {}},
            ],
        },
    }


class _Tunnel:
    """One websocket for each connection."""

    def __init__(self, api: kube.Api, namespace: str, pod: str) -> None:
        self._api, self._namespace, self._pod = api, namespace, pod
        self._relays: set[asyncio.Task[None]] = set()
        self._refusal: kube.ApiError | None = None

    @contextlib.asynccontextmanager
    async def session(self) -> AsyncIterator[aiohttp.ClientSession]:
        with private.socket_path() as path:
            listener = await asyncio.start_unix_server(self._accept, path)
            try:
                async with private.session(path) as session:
                    await self._await_answer(session)
                    yield session
            finally:
                listener.close()
                for relay in self._relays:
                    relay.cancel()
                await asyncio.gather(*self._relays, return_exceptions=True)

    async def _await_answer(self, session: aiohttp.ClientSession) -> None:
        obstacle = ""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(START_SECONDS):
                while True:
                    pod = await self._api.get(kube.POD, self._namespace, self._pod)
                    if pod is None or _over(pod):
                        raise PodGoneError(f"pod {self._pod} has ended{_obstacle(pod or {})}")
                    obstacle = _obstacle(pod)
                    if any(reason in obstacle for reason in _HOPELESS):
                        break
                    if pod["status"]["phase"] == "Running":
                        with contextlib.suppress(aiohttp.ClientError):
                            async with session.get("/logs"):
                                return
                    if self._refusal and self._refusal.status == 403:
                        raise self._refusal
                    await asyncio.sleep(0.15)
        refusal = f": {self._refusal}" if self._refusal else ""
        raise CliError(f"pod {self._pod} doesn't answer{obstacle or refusal}")

    def _accept(self, incoming: asyncio.StreamReader, outgoing: asyncio.StreamWriter) -> None:
        self._relays.add(relay := asyncio.create_task(self._relay(incoming, outgoing)))
        relay.add_done_callback(self._relays.discard)

    async def _relay(self, incoming: asyncio.StreamReader, outgoing: asyncio.StreamWriter) -> None:
        with contextlib.closing(outgoing):
            try:
                async with self._api.port_forward(self._namespace, self._pod, names.VIEW_PORT) as socket:
                    pumps = [asyncio.create_task(each) for each in (_send(incoming, socket), _take(socket, outgoing))]
                    try:
                        await asyncio.wait(pumps, return_when=asyncio.FIRST_COMPLETED)
                    finally:
                        for pump in pumps:
                            pump.cancel()
                        await asyncio.gather(*pumps, return_exceptions=True)
            except kube.ApiError as error:
                self._refusal = error


async def _send(incoming: asyncio.StreamReader, socket: aiohttp.ClientWebSocketResponse) -> None:
    while chunk := await incoming.read(2**16):
        await socket.send_bytes(_DATA + chunk)


async def _take(socket: aiohttp.ClientWebSocketResponse, outgoing: asyncio.StreamWriter) -> None:
    for _ in range(2):
        await socket.receive_bytes()  # Each channel opens with the port's number.
    while (message := await socket.receive_bytes()).startswith(_DATA):
        outgoing.write(message[1:])
        await outgoing.drain()


def _over(pod: kube.Object) -> bool:
    return "deletionTimestamp" in pod["metadata"] or pod["status"]["phase"] in ("Succeeded", "Failed")


def _obstacle(pod: kube.Object) -> str:
    status = pod.get("status", {})
    states = [state for each in status.get("containerStatuses", []) for state in each["state"].values()]
    unplaced = [each for each in status.get("conditions", []) if each.get("reason") == "Unschedulable"]
    causes = (f": {each['reason']} {each.get('message', '')}" for each in [*unplaced, *states] if "reason" in each)
    return next(causes, "")
