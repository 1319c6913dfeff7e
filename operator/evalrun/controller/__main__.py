"""Starts the operator."""

import asyncio
import gc
import os

import aiohttp
import prometheus_client
import structlog
import uvloop
from aiohttp import web

from evalrun import kube, logs
from evalrun.controller.cluster import Cluster
from evalrun.controller.foundation import Foundations
from evalrun.controller.images import ImageConfigs
from evalrun.controller.metrics import Census
from evalrun.controller.runs import Runs
from evalrun.controller.sandboxes import Sandboxes
from evalrun.controller.settings import Settings
from evalrun.controller.watch import Watcher

HTTP_PORT = 8080
RUN_WORKERS, SANDBOX_WORKERS = 8, 16


async def main(settings: Settings) -> None:
    # Each run holds one connection open to its recorder, so there is no limit on them.
    async with kube.connect() as api, aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as recorders:
        cluster = Cluster(api)
        watcher = Watcher(cluster, settings.namespaces)
        foundations = Foundations(cluster, settings)
        runs = Runs(cluster, foundations, recorders)
        sandboxes = Sandboxes(cluster, foundations, ImageConfigs(cluster), settings.isolation.prove)
        prometheus_client.REGISTRY.register(Census(cluster.runs, cluster.sandboxes))
        await _serve(watcher.synced)

        async def reconcile() -> None:
            await watcher.synced.wait()
            structlog.get_logger().info("reconciling", namespaces=settings.namespaces or "all")
            await asyncio.gather(
                *(cluster.run_queue.work(runs.reconcile) for _ in range(RUN_WORKERS)),
                *(cluster.sandbox_queue.work(sandboxes.reconcile) for _ in range(SANDBOX_WORKERS)),
            )

        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(watcher.list_forever()), group.create_task(reconcile())]
            await watcher.synced.wait()
            await watcher.watch()
            for task in tasks:
                task.cancel()


async def _serve(synced: asyncio.Event) -> None:
    async def alive(_: web.Request) -> web.Response:
        return web.Response(text="ok")

    async def ready(_: web.Request) -> web.Response:
        return web.Response(text="ok") if synced.is_set() else web.Response(status=503, text="listing")

    async def metrics(_: web.Request) -> web.Response:
        headers = {"Content-Type": prometheus_client.CONTENT_TYPE_LATEST}
        return web.Response(body=prometheus_client.generate_latest(), headers=headers)

    app = web.Application()
    app.add_routes([web.get("/healthz", alive), web.get("/readyz", ready), web.get("/metrics", metrics)])
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, port=HTTP_PORT).start()


if __name__ == "__main__":
    logs.configure()
    gc.set_threshold(20_000)  # Each pod event makes hundreds of short-lived objects, and none is in a cycle.
    uvloop.run(main(Settings.from_environment(os.environ)))
