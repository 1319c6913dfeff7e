"""`python -m evalrun.recorder` records a run. With `read`, it only serves the logs on a run's volume."""

import asyncio
import fcntl
import os
import re
import signal
import sys
from pathlib import Path

import structlog
import uvloop

from evalrun import kube, logs
from evalrun.api import names
from evalrun.api.control import RUN_FILE, RunConfig
from evalrun.recorder import proof, server
from evalrun.recorder.buffer import FILE_NAME
from evalrun.recorder.cluster import ClusterBackend
from evalrun.recorder.run import open_run
from evalrun.recorder.view import app as view
from evalrun.sidecar import layout, tls

DATA = Path(names.DATA_DIR)
LOOPBACK = "127.0.0.1"


async def record(config: RunConfig) -> None:
    credentials = os.environ[layout.CA_ENV], os.environ[layout.IDENTITY_ENV]
    address = os.environ["EVALRUN_POD_IP"]
    async with (
        await server.canary(address, names.CANARY_PORT),
        kube.connect() as api,
        open_run(
            config, DATA, ClusterBackend(api, config, _proof(api, config, address)), tls.client_context(*credentials)
        ) as run,
        server.serving(
            server.application(run, local=False), address, names.RECORDER_PORT, tls.server_context(*credentials)
        ),
        server.serving(view.application(DATA / FILE_NAME, run), LOOPBACK, names.VIEW_PORT),
    ):
        structlog.get_logger().info("recording")
        await asyncio.Future()


def _proof(api: kube.Api, config: RunConfig, address: str) -> proof.Proof | None:
    async def ask_version() -> None:
        try:
            await api.version()
        except kube.ApiError as error:
            if not error.status:  # A refusal is an answer too.
                raise ConnectionError(error.message) from error

    if not config.prove_isolation:
        return None
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], int(os.environ["KUBERNETES_SERVICE_PORT"])
    resolvers = re.findall(r"^nameserver\s+(\S+)", Path("/etc/resolv.conf").read_text(), re.MULTILINE)
    servers = {
        "apiServer": [proof.api_server(host, port, ask_version)],
        "dns": list(map(proof.resolver, resolvers[:1])),
    }
    others = [each for name, found in servers.items() if name not in (config.waived or ()) for each in found]
    return proof.Proof(proof.canary(address, names.CANARY_PORT), others)


async def read() -> None:
    async with server.serving(view.application(DATA / FILE_NAME), LOOPBACK, names.VIEW_PORT):
        await asyncio.Future()


def main() -> None:
    # All that was acknowledged is on disk, so there is nothing to tidy. As PID 1, a handler is needed to end at all.
    signal.signal(signal.SIGTERM, lambda number, _: os._exit(128 + number))
    if sys.argv[1:] == ["read"]:
        logs.configure()
        uvloop.run(read())
        return
    config = RunConfig.model_validate_json(Path(RUN_FILE).read_bytes())
    logs.configure(run=config.name, namespace=config.namespace)
    # A pod that was deleted by force may live on for a moment, and there must be one writer only.
    fcntl.flock(os.open(DATA, os.O_RDONLY), fcntl.LOCK_EX)
    uvloop.run(record(config))


main()
