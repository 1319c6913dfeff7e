"""Sandboxes as processes on this machine, behind the same proxy. Nothing is isolated."""

import asyncio
import shutil
from pathlib import Path

from evalrun.api.sandbox import EvalSandboxSpec, EvalSandboxStatus, ImageConfig, SandboxPhase, ServiceStatus
from evalrun.recorder.backend import Observer, Subject
from evalrun.recorder.proof import Proof
from evalrun.recorder.waiting import Signal
from evalrun.sidecar.local import LocalSandbox, spawn


class LocalBackend:
    proof: Proof | None = None

    def __init__(self, folder: Path, authority: str, identity: str) -> None:
        self._folder = folder
        self._credentials = authority, identity
        self._sandboxes: dict[str, LocalSandbox] = {}
        self._changes: dict[str, EvalSandboxStatus | None] = {}
        self._changed = Signal()

    async def watch(self, observe: Observer) -> None:
        observe({}, True)
        try:
            while await self._changed.until(lambda: self._changes):
                changes, self._changes = self._changes, {}
                observe(changes, False)
        finally:
            await asyncio.gather(*map(self.delete, list(self._sandboxes)))

    async def create(self, attempt: str, spec: EvalSandboxSpec, subject: Subject) -> None:
        if len(spec.services) > 1 or spec.services[0].mounts:
            message = "--local runs one service with no volumes; this task needs a cluster"
            status = EvalSandboxStatus(phase=SandboxPhase.REFUSED, reason="NotLocal", message=message)
        else:
            folder = self._folder / attempt
            folder.mkdir(parents=True)
            sandbox = self._sandboxes[attempt] = await spawn(folder, *self._credentials, attempt)
            service = ServiceStatus(
                name=spec.services[0].name,
                pod=str(folder),
                pod_uid=attempt,
                address=sandbox.endpoint.host,
                image_config=ImageConfig(),
            )
            status = EvalSandboxStatus(phase=SandboxPhase.READY, services=[service])
        self._changes[attempt] = status
        self._changed.notify()

    async def delete(self, attempt: str) -> bool:
        if sandbox := self._sandboxes.pop(attempt, None):
            await sandbox.stop()
            await asyncio.to_thread(shutil.rmtree, self._folder / attempt, ignore_errors=True)
        self._changes.pop(attempt, None)
        return True

    def port(self, service: ServiceStatus) -> int:
        return self._sandboxes[service.pod_uid].endpoint.port
