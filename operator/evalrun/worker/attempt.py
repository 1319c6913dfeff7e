"""One attempt at one sample, as its worker knows it."""

import asyncio
from contextvars import ContextVar
from dataclasses import dataclass, field

from inspect_ai.dataset import Sample
from inspect_ai.event import SandboxEvent

from evalrun.api.control import Problem
from evalrun.api.wire import Claim
from evalrun.compose import Plan
from evalrun.sidecar.client import SandboxClient
from evalrun.worker.link import Link


class AttemptLostError(RuntimeError):
    """Ends a sample that will not be scored. A scorer may swallow it, so `Attempt.lost` is what counts."""


@dataclass(eq=False)
class Attempt:
    claim: Claim
    sample: Sample
    """As the task made it."""
    plan: Plan | None
    link: Link
    namespace: str | None
    """None where sandboxes are local processes."""
    lost: Problem | None = None
    stopped: bool = False
    wrecked: bool = False
    """The agent has ended a service of its own sandbox."""
    guarded: bool = False
    clients: list[SandboxClient] = field(default_factory=list)
    returned: dict[int, str] = field(default_factory=dict)
    """By index in the transcript, the last operation to return when that index was next.

    Inspect adds its own event with no await after the return, so a `SandboxEvent` there is that operation's.
    """
    raised: list[tuple[int, SandboxEvent]] = field(default_factory=list)
    """Operations that raised, for which Inspect has no event, and the index that each belongs before."""
    seen_messages: dict[str | None, str | None] = field(default_factory=dict)
    """By message, the first model call to have it. Inspect reports a call twice, and the second replaces the first."""
    _interruption: Exception | None = None
    _interrupted: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def may_retry(self) -> bool:
        """Whether an error now gets another attempt under `retry_on_error`. An agent can't earn one."""
        return not (self.claim.last_try or self.stopped or self.wrecked)

    def lose(self, cause: Problem) -> AttemptLostError:
        self.lost = self.lost or cause
        error = AttemptLostError(f"{self.lost.reason}: {self.lost.message}")
        self.interrupt(error)
        for client in self.clients:
            client.abort(error)
        return error

    def interrupt(self, error: Exception) -> None:
        self._interruption = self._interruption or error
        self._interrupted.set()

    async def guard(self) -> None:
        """Runs in the background of the sample, where raising ends the solver as its own error would."""
        await self._interrupted.wait()
        assert self._interruption
        raise self._interruption


current: ContextVar[Attempt] = ContextVar("attempt")
