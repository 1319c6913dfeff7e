"""A run with no cluster: the same recorder, workers and proxies as processes, with this in the operator's place."""

import asyncio
import contextlib
import os
import sys
import time
import uuid
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path

from evalrun import pki
from evalrun.api.control import Instruction, LostWorker, Report, RunConfig, Stop
from evalrun.api.names import Role
from evalrun.cli import entrance
from evalrun.recorder import server
from evalrun.recorder.local import LocalBackend
from evalrun.recorder.run import Run, open_run
from evalrun.recorder.view import app as view
from evalrun.sidecar import layout, tls

WORKER_LOG = "workers.log"
LAST_STATES = ("suspended", "succeeded", "failed", "cancelled")
_LONGEST_BACKOFF = 30


@dataclass
class LocalWorker:
    uid: str
    process: asyncio.subprocess.Process
    exit: asyncio.Task[int]


class LocalRun:
    def __init__(
        self, run: Run, folder: Path, working_directory: Path, environment: dict[str, str], view_url: str
    ) -> None:
        self.run = run
        self.view_url = view_url
        self.workers: dict[int, LocalWorker] = {}
        spec = run.config.spec
        self._instruction = Instruction(concurrency=spec.concurrency, workers=spec.workers)
        self._instructed = asyncio.Event()
        self._backoffs: dict[int, tuple[int, float]] = {}  # By index: failed starts, and when the next may be.
        self._log = folder / WORKER_LOG
        self._working_directory = working_directory
        self._environment = environment

    def instruct(self, **changes: Stop | int | str | None) -> None:
        self._instruction = self._instruction.model_copy(update=changes)
        self._instructed.set()

    async def reports(self) -> AsyncIterator[Report]:
        """Keeps the workers going, and yields each new report up to the last."""
        report = await self.run.sync(self._instruction)
        yield report
        while report.state not in LAST_STATES:
            self._instructed.clear()
            await self._tend_workers(wanted=report.wants_workers and not self._instruction.stop)
            live = [worker.uid for worker in self.workers.values()]
            sync = asyncio.create_task(
                self.run.sync(self._instruction.model_copy(update={"live_workers": live, "seen": report.revision}))
            )
            instructed = asyncio.create_task(self._instructed.wait())
            try:
                exits = [worker.exit for worker in self.workers.values()]
                timeout = 1 if self._backoffs and len(exits) < self._instruction.workers else None
                await asyncio.wait([sync, instructed, *exits], timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
            finally:
                instructed.cancel()
                sync.cancel()
            if sync.done():
                yield (report := sync.result())

    async def aclose(self) -> None:
        for worker in self.workers.values():
            with contextlib.suppress(ProcessLookupError):
                worker.process.kill()
            await worker.exit

    async def _tend_workers(self, wanted: bool) -> None:
        for index, worker in list(self.workers.items()):
            if worker.exit.done():
                del self.workers[index]
                if code := worker.exit.result():
                    message = f"a worker ended with status {code}; its output is in {self._log}"
                    lost = LostWorker(uid=worker.uid, own_fault=True, reason="WorkerCrashed", message=message)
                    self._instruction.lost_workers.append(lost)
                if not self.run.crew[worker.uid].loaded:
                    failures, _ = self._backoffs.get(index, (0, 0))
                    self._backoffs[index] = failures + 1, time.monotonic() + min(2**failures - 1, _LONGEST_BACKOFF)
        for index in range(self._instruction.workers if wanted else 0):
            if index not in self.workers and self._backoffs.get(index, (0, 0))[1] <= time.monotonic():
                self.workers[index] = await self._start_worker(index)

    async def _start_worker(self, index: int) -> LocalWorker:
        uid = str(uuid.uuid4())
        identity = {
            "EVALRUN_WORKER_UID": uid,
            "EVALRUN_WORKER_NAME": f"worker-{index}",
            "EVALRUN_WORKER_INDEX": str(index),
        }
        with self._log.open("ab") as output:
            process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-m", "evalrun.worker"),
                cwd=self._working_directory,
                env=os.environ | self._environment | identity,
                stdin=asyncio.subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,  # Ctrl-C cancels the run through the recorder, and mustn't kill its workers.
            )
        return LocalWorker(uid, process, asyncio.create_task(process.wait()))


@contextlib.asynccontextmanager
async def open_local_run(config: RunConfig, folder: Path, working_directory: Path) -> AsyncIterator[LocalRun]:
    """`folder` takes the place of the run's volume. If it has a buffer, the run goes on from there."""
    credentials = pki.issue(config.uid)
    authority, identities = credentials.authority, credentials.identities
    backend = LocalBackend(folder / "sandboxes", authority, identities[Role.SANDBOX])
    async with open_run(config, folder, backend, tls.client_context(authority, identities[Role.RECORDER])) as run:
        context = tls.server_context(authority, identities[Role.RECORDER])
        async with (
            server.serving(server.application(run, local=True), "127.0.0.1", 0, context) as port,
            entrance.serving(view.application(run.ledger.buffer.path, run)) as page,
        ):
            environment = config.spec.runner.plain_env() | {
                layout.CA_ENV: authority,
                layout.IDENTITY_ENV: identities[Role.WORKER],
                "EVALRUN_RECORDER": f"https://127.0.0.1:{port}",
            }
            local = LocalRun(run, folder, working_directory, environment, page.address)
            async with contextlib.aclosing(local):
                yield local
