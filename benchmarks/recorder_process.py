"""The real recorder, told that each of its sandboxes is at one port of this machine and has a worker."""

import asyncio
from multiprocessing.connection import Connection
from pathlib import Path

import uvloop

from evalrun import pki
from evalrun.api.control import Instruction, RunConfig
from evalrun.api.names import Role
from evalrun.api.run import EvalRunSpec
from evalrun.api.sandbox import EvalSandboxSpec, EvalSandboxStatus, SandboxPhase, Service, ServiceStatus
from evalrun.api.wire import LogPlan, Selected, Selection
from evalrun.recorder import server
from evalrun.recorder.backend import Observer, Subject
from evalrun.recorder.proof import Proof
from evalrun.recorder.run import open_run
from evalrun.recorder.view import app as view
from evalrun.sidecar import tls

LOOPBACK = "127.0.0.1"


class ReadyAtOnce:
    proof: Proof | None = None

    def __init__(self, port: int) -> None:
        self._port = port

    async def watch(self, observe: Observer) -> None:
        self._observe = observe
        observe({}, True)

    async def create(self, attempt: str, spec: EvalSandboxSpec, subject: Subject) -> None:
        service = ServiceStatus(name="default", pod=attempt, pod_uid=attempt, address=LOOPBACK)
        self._observe({attempt: EvalSandboxStatus(phase=SandboxPhase.READY, services=[service])}, False)

    async def delete(self, attempt: str) -> bool:
        return True

    def port(self, service: ServiceStatus) -> int:
        return self._port


def record(folder: Path, credentials: pki.Credentials, port: int, samples: int, parent: Connection) -> None:
    """Sends the live view's port once every sample runs, and goes on until it is killed."""
    uvloop.run(_record(folder, credentials, port, samples, parent))


async def _record(folder: Path, credentials: pki.Credentials, port: int, samples: int, parent: Connection) -> None:
    spec = EvalRunSpec.model_validate({"tasks": [{"name": "load"}], "models": ["none/none"]})
    config = RunConfig(name="load", namespace="", uid="load", spec=spec, default_image="none")
    context = tls.client_context(credentials.authority, credentials.identities[Role.RECORDER])
    chosen = [Selected(id=number, digest="", source="", shape="one") for number in range(samples)]
    header = {"eval": {"task": "load", "model": "none/none", "config": {}}}
    plan = LogPlan(entry="load", file="load.eval", header=header, samples=chosen)
    shape = EvalSandboxSpec(services=[Service(name="default", image="none")])
    async with (
        open_run(config, folder, ReadyAtOnce(port), context) as run,
        server.serving(view.application(run.ledger.buffer.path, run), LOOPBACK, 0) as view_port,
    ):
        run.ledger.select(Selection(code={}, logs=[plan], shapes={"one": shape}))
        run.attempts.refill()
        worker = run.crew["worker"]
        run.crew.welcome(worker, 0)
        announced = False
        while True:
            worker.silent = 0
            report = await run.sync(Instruction(concurrency=samples, workers=1))
            if report.samples.running == samples and not announced:
                parent.send(view_port)
                announced = True
            await asyncio.sleep(1)
