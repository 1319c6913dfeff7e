"""Starts a sandbox's services as `docker compose up --wait` would, and finds out why one has stopped answering."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from functools import partial
from typing import Any

from inspect_ai.util import SandboxUnavailableError

from evalrun.api import wire
from evalrun.api.control import Problem
from evalrun.api.sandbox import HealthCheck, ImageConfig, ServiceStatus
from evalrun.compose import Launch, Plan
from evalrun.sidecar.client import Endpoint, NotHealthy, SandboxClient, SandboxEnded, SandboxLost
from evalrun.worker import dns
from evalrun.worker.attempt import Attempt


class Service:
    def __init__(self, attempt: Attempt, plan: Plan, status: ServiceStatus) -> None:
        self.attempt = attempt
        self.status = status
        self.name = status.name
        self.launch = plan.launches[self.name]
        self.started = asyncio.Event()
        claim = attempt.claim
        internet = next(each.internet for each in plan.spec.services if each.name == self.name)
        resolve = {
            "None": None,
            "Domains": partial(dns.through_gateway, plan.spec.domains, claim.gateway or ""),
            "Public": dns.public_addresses,
        }[internet]
        endpoint = Endpoint(status.address or "", claim.ports[self.name], status.pod_uid)
        self.client = SandboxClient(endpoint, attempt.link.identity.tls, claim.attempt, resolve)
        self._verdict: asyncio.Task[wire.Verdict] | None = None
        attempt.clients.append(self.client)

    @contextlib.asynccontextmanager
    async def blaming(self) -> AsyncIterator[None]:
        """What the agent did to its sandbox is reported and scored. What the cluster did loses the attempt."""
        if self.attempt.lost:
            raise self.attempt.lose(self.attempt.lost)
        try:
            yield
        except (SandboxEnded, SandboxLost) as error:
            exited = isinstance(error, SandboxEnded) and error.reason == "exited"
            if not (ended := str(error) if exited else await self._ask_verdict(error)):
                raise self.attempt.lose(Problem(reason="ConnectionLost", message=str(error))) from None
            self.attempt.wrecked |= self.attempt.guarded  # Before the solver has begun, it is not the agent's doing.
            raise SandboxUnavailableError(f"The sandbox is not running: {ended}") from None

    async def _ask_verdict(self, error: Exception) -> str | None:
        """From here a deleted pod and one that ran out of memory look the same. The kubelet knows."""
        silence = wire.Silence(
            attempt=self.attempt.claim.attempt,
            service=self.name,
            proxy_answers=isinstance(error, SandboxEnded),
            detail=str(error),
        )
        self._verdict = self._verdict or asyncio.create_task(self.attempt.link.ask("verdict", silence, wire.Verdict))
        return (await asyncio.shield(self._verdict)).ended

    async def start(self, others: dict[str, "Service"]) -> None:
        launch, image = self.launch, self.status.image_config or ImageConfig()
        for name, condition in launch.depends_on.items():
            await others[name].started.wait()
            if condition != "started":
                await others[name].wait(condition)
        hosts = {name: [others[each].status.address or "" for each in peers] for name, peers in launch.peers.items()}
        own_name = {launch.hostname: [self.status.address or ""]} if launch.hostname else {}
        # A Compose file's command is written for its container, and must not run on the user's own machine.
        local = self.attempt.namespace is None
        health_check = None if local else _health_check(launch, image)
        async with self.blaming():
            for index, source in launch.binds.items():
                await self.client.fill_mount(index, source)
            await self.client.start(
                argv=[] if local else _command(launch, image),
                user="" if local else launch.user or image.user,
                env=launch.env,
                cwd=None if local else launch.cwd,
                init=launch.init,
                restart=launch.restart,
                health_check=health_check,
                ulimits=launch.ulimits,
                group_add=launch.group_add,
                keep_stdin_open=launch.keep_stdin_open,
                hosts=hosts | launch.extra_hosts,
                hosts_file=own_name | launch.extra_hosts,
            )
        self.started.set()
        if health_check and not _is_one_shot(self, others):
            await self.wait("healthy")

    async def wait(self, condition: Any) -> None:
        try:
            async with self.blaming():
                await self.client.wait(condition)
        except NotHealthy as error:
            raise RuntimeError(f"Service {self.name} is not {condition}: {error}") from None


async def start_services(attempt: Attempt) -> list[Service]:
    """Those that keep running, the default first."""
    plan = attempt.plan
    assert plan
    statuses = {status.name: status for status in attempt.claim.services}
    services = {each.name: Service(attempt, plan, statuses[each.name]) for each in plan.spec.services}
    starting = [asyncio.create_task(service.start(services)) for service in services.values()]
    try:
        await asyncio.gather(*starting)
    finally:
        for task in starting:
            task.cancel()
    return [
        service for index, service in enumerate(services.values()) if not index or not _is_one_shot(service, services)
    ]


def _is_one_shot(service: Service, all_services: dict[str, Service]) -> bool:
    return any(other.launch.depends_on.get(service.name) == "completed" for other in all_services.values())


def _command(launch: Launch, image: ImageConfig) -> list[str]:
    """Docker's rule: setting the entrypoint also clears the image's command."""
    if launch.entrypoint is not None:
        return [*launch.entrypoint, *(launch.command or [])]
    return [*image.entrypoint, *(image.cmd if launch.command is None else launch.command)]


def _health_check(launch: Launch, image: ImageConfig) -> dict[str, Any] | None:
    merged = {**(vars(image.health_check) if image.health_check else {}), **(launch.health_check or {})}
    return vars(HealthCheck(**merged)) if merged.get("test") else None
