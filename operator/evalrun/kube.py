"""The Kubernetes API, on plain dicts.

The official client supplies credentials from a kubeconfig and nothing else: its models parse many times slower than
orjson, and importing it takes half a second, which a pod that only needs its token file shouldn't pay.
"""

import asyncio
import os
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

import aiohttp
import orjson
from yarl import URL

from evalrun.api.names import API_VERSION

Object = dict[str, Any]
Objects = list[Object]
Labels = Mapping[str, str | None]
"""A selector. A value of None asks only that the label is there."""
Change = tuple[Literal["SYNC"], Objects] | tuple[Literal["CHANGED"], Object] | tuple[Literal["DELETED"], Object]

_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_TIMEOUT = aiohttp.ClientTimeout(total=30, sock_connect=5)
_WATCH_SECONDS = 120
_WATCH_TIMEOUT = aiohttp.ClientTimeout(total=_WATCH_SECONDS + 15, sock_connect=5)
_PAGE = 250
_LARGEST_OBJECT = 4 * 2**20


class Kind(NamedTuple):
    api_version: str
    name: str
    plural: str

    def path(self, namespace: str | None, name: str | None = None) -> list[str]:
        root = ["apis" if "/" in self.api_version else "api", *self.api_version.split("/")]
        return [*root, *(["namespaces", namespace] if namespace else []), self.plural, *([name] if name else [])]


CONFIG_MAP = Kind("v1", "ConfigMap", "configmaps")
EVAL_RUN = Kind(API_VERSION, "EvalRun", "evalruns")
EVAL_SANDBOX = Kind(API_VERSION, "EvalSandbox", "evalsandboxes")
EVENT = Kind("v1", "Event", "events")
NETWORK_POLICY = Kind("networking.k8s.io/v1", "NetworkPolicy", "networkpolicies")
POD = Kind("v1", "Pod", "pods")
ROLE_BINDING = Kind("rbac.authorization.k8s.io/v1", "RoleBinding", "rolebindings")
SECRET = Kind("v1", "Secret", "secrets")
SERVICE = Kind("v1", "Service", "services")
SERVICE_ACCOUNT = Kind("v1", "ServiceAccount", "serviceaccounts")
VOLUME_CLAIM = Kind("v1", "PersistentVolumeClaim", "persistentvolumeclaims")


class ApiError(Exception):
    """A refusal by the API server, or, with status 0, a failure to reach it."""

    def __init__(self, status: int, reason: str, message: str) -> None:
        super().__init__(message)
        self.status, self.reason, self.message = status, reason, message

    @property
    def over_quota(self) -> bool:
        return self.status == 403 and "exceeded quota" in self.message

    @property
    def already_exists(self) -> bool:
        """Not every 409: two creations that race on a quota give one too."""
        return self.reason == "AlreadyExists"

    @property
    def transient(self) -> bool:
        """The same request may well succeed a moment later."""
        return self.status in (0, 401, 408, 429) or self.status >= 500 or self.reason == "Conflict"


@dataclass(frozen=True)
class _Login:
    server: URL
    tls: ssl.SSLContext
    namespace: str
    authorization: Callable[[], Awaitable[str | None]]
    server_name: str | None = None
    proxy: str | None = None


class Api:
    """A `namespace` of None means every namespace, or a kind that has none."""

    def __init__(self, session: aiohttp.ClientSession, login: _Login) -> None:
        self._session, self._login = session, login
        self.namespace = login.namespace
        """The pod's own, or the kubeconfig context's."""

    async def get(self, kind: Kind, namespace: str | None, name: str) -> Object | None:
        try:
            return await self._call("GET", kind.path(namespace, name))
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    async def version(self) -> Object:
        return await self._call("GET", ["version"])

    async def list(self, kind: Kind, namespace: str | None, labels: Labels | None = None) -> Objects:
        return [item async for page in self.pages(kind, namespace, labels) for item in page["items"]]

    async def pages(self, kind: Kind, namespace: str | None, labels: Labels | None = None) -> AsyncIterator[Object]:
        """One consistent list, a piece at a time, for callers that can't hold it whole."""
        query = {**_selector(labels), "limit": str(_PAGE)}
        while True:
            page = await self._call("GET", kind.path(namespace), query)
            yield page
            if not (token := page["metadata"].get("continue")):
                return
            query["continue"] = token

    async def create(self, kind: Kind, namespace: str | None, body: Object, *, dry_run: bool = False) -> Object:
        query = {"fieldValidation": "Strict", **({"dryRun": "All"} if dry_run else {})}
        typed = {"apiVersion": kind.api_version, "kind": kind.name, **body}
        return await self._call("POST", kind.path(namespace), query, typed)

    async def apply(self, kind: Kind, namespace: str | None, body: Object, *, dry_run: bool = False) -> Object:
        """A server-side apply that takes over any field it sets."""
        query = {"fieldManager": "evalrun", "force": "true", "fieldValidation": "Strict"}
        query |= {"dryRun": "All"} if dry_run else {}
        return await self._call("PATCH", kind.path(namespace, body["metadata"]["name"]), query, body)

    async def patch(self, kind: Kind, namespace: str | None, name: str, patch: Object) -> Object:
        """A JSON merge patch. With `metadata.resourceVersion` in it, it applies to that version only."""
        return await self._call("PATCH", kind.path(namespace, name), body=patch)

    async def patch_status(self, kind: Kind, namespace: str | None, name: str, patch: Object) -> Object:
        """As `patch`, so `patch` reads `{"status": ...}`."""
        return await self._call("PATCH", [*kind.path(namespace, name), "status"], body=patch)

    async def delete(
        self,
        kind: Kind,
        namespace: str | None,
        name: str,
        *,
        uid: str | None = None,
        foreground: bool = False,
        grace: int | None = None,
    ) -> None:
        """Succeeds if the object is absent, or if another than `uid` now has its name."""
        options = {
            "propagationPolicy": "Foreground" if foreground else "Background",
            "gracePeriodSeconds": grace,
            "preconditions": {"uid": uid},
        }
        try:
            await self._call("DELETE", kind.path(namespace, name), body=options)
        except ApiError as error:
            if error.status != 404 and not (error.status == 409 and "UID in" in error.message):
                raise

    async def follow(self, kind: Kind, namespace: str | None, labels: Labels | None = None) -> AsyncIterator[Change]:
        """List, then watch, for ever. After any gap there is a new SYNC, and what it lacks has been deleted.

        It rides out transient errors, and raises the others, such as a missing permission.
        """
        pause = 0.0
        while True:
            try:
                pages = [page async for page in self.pages(kind, namespace, labels)]
                version = pages[0]["metadata"]["resourceVersion"]
                yield "SYNC", [item for page in pages for item in page["items"]]
                del pages
                while True:
                    async for event in self._watch(kind, namespace, labels, version):
                        pause, version = 0.0, event["object"]["metadata"]["resourceVersion"]
                        if event["type"] == "DELETED":
                            yield "DELETED", event["object"]
                        elif event["type"] != "BOOKMARK":
                            yield "CHANGED", event["object"]
            except ApiError as error:
                # A restarting API server refuses everyone until it has read its RBAC rules.
                if not (error.transient or error.status == 410 or (error.status == 403 and 0 < pause < 5)):
                    raise
                pause = min(pause * 2 + 0.1, 5) if error.status == 403 else min(pause * 2 + 0.1, 1)
                await asyncio.sleep(pause)

    @asynccontextmanager
    async def port_forward(self, namespace: str, pod: str, port: int) -> AsyncIterator[aiohttp.ClientWebSocketResponse]:
        """One connection to a port on a pod's loopback, in Kubernetes' channel protocol."""
        login = self._login
        authorization = await login.authorization()
        try:
            async with self._session.ws_connect(
                login.server.joinpath(*POD.path(namespace, pod), "portforward"),
                params={"ports": port},
                protocols=["v4.channel.k8s.io"],
                headers={"Authorization": authorization} if authorization else {},
                ssl=login.tls,
                server_hostname=login.server_name,
                proxy=login.proxy,
            ) as socket:
                yield socket
        except aiohttp.WSServerHandshakeError as error:
            message = f"the API server answered {error.status} to pods/portforward on {pod} in namespace {namespace}"
            raise ApiError(error.status, "PortForward", message) from error
        except (aiohttp.ClientError, TimeoutError) as error:
            raise ApiError(0, "Unreachable", f"can't reach the Kubernetes API at {login.server}: {error}") from error

    async def _watch(
        self, kind: Kind, namespace: str | None, labels: Labels | None, version: str
    ) -> AsyncIterator[Object]:
        query = {
            **_selector(labels),
            "watch": "true",
            "resourceVersion": version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": str(_WATCH_SECONDS),
        }
        async with self._request("GET", kind.path(namespace), query, None, _WATCH_TIMEOUT) as response:
            async for line in response.content:
                event = orjson.loads(line)
                if event["type"] == "ERROR":
                    raise _refusal(event["object"])
                yield event

    async def _call(
        self, method: str, path: "_Path", query: dict[str, str] | None = None, body: Object | None = None
    ) -> Object:
        async with self._request(method, path, query, body, _TIMEOUT) as response:
            answer: Object = orjson.loads(await response.read())
            return answer

    @asynccontextmanager
    async def _request(
        self,
        method: str,
        path: "_Path",
        query: dict[str, str] | None,
        body: Object | None,
        timeout: aiohttp.ClientTimeout,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        login = self._login
        patch = "apply-patch+yaml" if "fieldManager" in (query or {}) else "merge-patch+json"
        headers = {"Content-Type": f"application/{patch if method == 'PATCH' else 'json'}"}
        if authorization := await login.authorization():
            headers["Authorization"] = authorization
        if any("/" in part or part in (".", "..") for part in path):
            raise ApiError(400, "BadRequest", f"not a valid name: {path[-1]!r}")
        try:
            async with self._session.request(
                method,
                login.server.joinpath(*path),
                params=query,
                data=None if body is None else orjson.dumps(body),
                headers=headers,
                timeout=timeout,
                ssl=login.tls,
                server_hostname=login.server_name,
                proxy=login.proxy,
            ) as response:
                if response.ok:
                    yield response
                elif response.content_type == "application/json":
                    raise _refusal({"code": response.status, **orjson.loads(await response.read())})
                else:
                    raise ApiError(response.status, response.reason or "", (await response.text()).strip())
        except (aiohttp.ClientError, TimeoutError, orjson.JSONDecodeError) as error:
            cause = str(error) or "timed out"
            raise ApiError(0, "Unreachable", f"can't reach the Kubernetes API at {login.server}: {cause}") from error


_Path = list[str]


@asynccontextmanager
async def connect(context: str | None = None) -> AsyncIterator[Api]:
    """Use the kubeconfig as kubectl does, or, in a pod that has none, its service account."""
    has_kubeconfig = context or "KUBECONFIG" in os.environ or Path.home().joinpath(".kube", "config").exists()
    in_pod = "KUBERNETES_SERVICE_HOST" in os.environ
    login = _pod_login() if in_pod and not has_kubeconfig else await _kubeconfig_login(context)
    async with aiohttp.ClientSession(headers={"User-Agent": "evalrun"}, read_bufsize=_LARGEST_OBJECT) as session:
        yield Api(session, login)


def _pod_login() -> _Login:
    async def authorization() -> str:
        return f"Bearer {(_ACCOUNT / 'token').read_text()}"  # The kubelet rotates it.

    host, port = os.environ["KUBERNETES_SERVICE_HOST"], int(os.environ["KUBERNETES_SERVICE_PORT"])
    return _Login(
        server=URL.build(scheme="https", host=host, port=port),
        tls=ssl.create_default_context(cafile=_ACCOUNT / "ca.crt"),
        namespace=(_ACCOUNT / "namespace").read_text(),
        authorization=authorization,
    )


async def _kubeconfig_login(context: str | None) -> _Login:
    from kubernetes.aio import client, config
    from kubernetes.aio.client.rest import RESTClientObject

    settings = client.Configuration()
    files = os.environ.get("KUBECONFIG") or "~/.kube/config"
    try:
        loader = await config.load_kube_config(files, context, settings, persist_config=False)  # type: ignore[no-untyped-call]
        tls = RESTClientObject(settings).ssl_context
    except Exception as error:  # The client raises whatever an empty or broken file happens to cause.
        cause = error if isinstance(error, config.ConfigException | OSError) else "it is empty or not valid"
        raise ApiError(400, "NoKubeconfig", f"can't use the kubeconfig {files}: {cause}") from error

    async def authorization() -> str | None:
        await loader.load_and_set(settings)  # Renews a token that has expired.
        token: str | None = settings.api_key.get("BearerToken")
        return token

    return _Login(
        server=URL(settings.host),
        tls=tls,
        namespace=loader.current_context["context"].get("namespace") or "default",
        authorization=authorization,
        server_name=settings.tls_server_name,
        proxy=settings.proxy,
    )


def _selector(labels: Labels | None) -> dict[str, str]:
    terms = [key if value is None else f"{key}={value}" for key, value in (labels or {}).items()]
    return {"labelSelector": ",".join(terms)} if terms else {}


def _refusal(status: Object) -> ApiError:
    return ApiError(status["code"], status.get("reason", ""), status.get("message", ""))
