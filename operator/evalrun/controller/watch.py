"""Keeps the cache current: kopf's watches bring changes, and a periodic list finds what they missed."""

import asyncio
import itertools
from contextlib import suppress
from typing import Any

import kopf
import structlog

from evalrun import kube
from evalrun.controller.cache import Store
from evalrun.controller.cluster import Cluster

log = structlog.get_logger()

_LIST_EVERY_SECONDS = 120
_LIST_AT_MOST_EVERY_SECONDS = 10


class Watcher:
    def __init__(self, cluster: Cluster, namespaces: list[str]) -> None:
        self._api, self._namespaces = cluster.api, namespaces
        self._stores: tuple[Store[Any], ...] = (cluster.pods, cluster.policies, cluster.sandboxes, cluster.runs)
        self._gap = asyncio.Event()
        self.synced = asyncio.Event()

    async def list_forever(self) -> None:
        scopes: list[str | None] = [*self._namespaces] or [None]
        while True:
            self._gap.clear()
            try:
                for store, namespace in itertools.product(self._stores, scopes):
                    await self._list(store, namespace)
            except kube.ApiError as error:
                log.warning("can't list", status=error.status, message=error.message)
                await asyncio.sleep(1)
                continue
            self.synced.set()
            await asyncio.sleep(_LIST_AT_MOST_EVERY_SECONDS)
            with suppress(TimeoutError):
                async with asyncio.timeout(_LIST_EVERY_SECONDS - _LIST_AT_MOST_EVERY_SECONDS):
                    await self._gap.wait()

    async def _list(self, store: Store[Any], namespace: str | None) -> None:
        uids, version = set[str](), 0
        try:
            async for page in self._api.pages(store.kind, namespace, store.labels):
                version = int(page["metadata"]["resourceVersion"])
                uids.update(store.put(body).uid for body in page["items"])
        except kube.ApiError as error:
            if error.status != 403 or namespace is None:
                raise
            # Its RoleBinding goes when a namespace is deleted, and that mustn't stop the runs in the others.
            log.error("can't list in a namespace", namespace=namespace, message=error.message)
        else:
            store.keep_only(uids, namespace, version)

    async def watch(self) -> None:
        """Returns when the process is told to stop."""
        registry, settings = kopf.OperatorRegistry(), kopf.OperatorSettings()
        settings.posting.enabled = False
        settings.scanning.disabled = True
        settings.persistence.diffbase_storage = _NoDiffs()
        settings.queueing.idle_timeout = 0.5
        settings.watching.server_timeout = 1800
        settings.watching.client_timeout = 1830
        settings.watching.connect_timeout = settings.networking.connect_timeout = 5
        settings.watching.chunk_size = 250
        settings.networking.request_timeout = 60
        settings.networking.error_backoffs = itertools.repeat(1)
        kopf.on.login(registry=registry)(kopf.login_with_service_account)
        for store in self._stores:
            self._register(store, registry, settings)
        await kopf.operator(
            registry=registry,
            settings=settings,
            standalone=True,
            clusterwide=not self._namespaces,
            namespaces=self._namespaces,
        )

    def _register(self, store: Store[Any], registry: kopf.OperatorRegistry, settings: kopf.OperatorSettings) -> None:
        group, _, version = store.kind.api_version.rpartition("/")
        if store.labels:
            settings.watching.label_selectors[group, version, store.kind.plural] = ",".join(store.labels)

        @kopf.on.event(group, version, store.kind.plural, id=store.kind.plural, registry=registry)
        async def changed(event: Any, **_: Any) -> None:
            if event["type"] == "DELETED":
                store.drop(event["object"]["metadata"]["uid"])
                return
            store.put(event["object"])
            if event["type"] is None:
                self._gap.set()  # kopf has listed anew, and it doesn't say what was deleted meanwhile.


class _NoDiffs(kopf.DiffBaseStorage):
    """kopf would copy and compare each object at each event, for a kind of handler that we don't use."""

    def build(self, **_: Any) -> kopf.BodyEssence:
        return {}

    def fetch(self, **_: Any) -> None:
        return None

    def store(self, **_: Any) -> None:
        return None
