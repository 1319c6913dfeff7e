"""Where sandboxes come from. Each is named by the attempt that it serves."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from evalrun.api.sandbox import EvalSandboxSpec, EvalSandboxStatus, ServiceStatus
from evalrun.recorder.proof import Proof

Observer = Callable[[dict[str, EvalSandboxStatus | None], bool], None]
"""Takes statuses by attempt, None for one that is gone, and whether they are all that there are."""


class Subject(NamedTuple):
    """What a sandbox is for."""

    sample: str
    """Its `id/epoch`."""
    log: int
    task: str
    model: str


class NotNowError(Exception):
    """The request may succeed later."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class Backend(Protocol):
    proof: Proof | None
    """None where isolation isn't to be proved."""

    async def watch(self, observe: Observer) -> None: ...

    async def create(self, attempt: str, spec: EvalSandboxSpec, subject: Subject) -> None:
        """Does nothing if it exists."""

    async def delete(self, attempt: str) -> bool:
        """Whether it was gone already."""

    def port(self, service: ServiceStatus) -> int: ...
