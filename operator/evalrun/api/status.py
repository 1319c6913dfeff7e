"""The status of an EvalRun. Its size doesn't grow with the number of samples."""

from enum import StrEnum

from evalrun.api.base import Model
from evalrun.api.core import Condition


class Phase(StrEnum):
    PENDING = "Pending"
    RUNNING = "Running"
    SUSPENDED = "Suspended"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"
    CANCELLED = "Cancelled"

    @property
    def finished(self) -> bool:
        return self in (Phase.SUCCEEDED, Phase.FAILED, Phase.CANCELLED)


class SampleCounts(Model):
    total: int = 0
    """Samples times epochs, over all tasks and models."""
    completed: int = 0
    """Finished with no error."""
    errored: int = 0
    """Finished with an error."""
    running: int = 0
    """In a worker's hands now."""
    skipped: int = 0
    """Left out by a task's own early stopping."""


class Result(Model):
    task: str
    """The task's name in the log."""
    model: str
    """The model."""
    log: str
    """The log's file name on the run's volume, or its URL."""
    status: str
    """The log's status: `success`, `error` or `cancelled`."""
    metrics: dict[str, float] = {}
    """Each metric that is a number. Where a log has several scores, a key reads `scorer/metric`,
    and with several reducers `scorer/reducer/metric`."""


class Wait(Model):
    reason: str
    """What is waited for, as one word."""
    message: str
    """What Kubernetes said about one of them."""
    count: int = 1
    """How many sandboxes wait for it."""


class EvalRunStatus(Model):
    """How far the run is, and what it found."""

    observed_generation: int = -1
    """The generation of the spec that this describes. -1 until the operator has seen the run."""
    phase: Phase = Phase.PENDING
    """Where the run is in its life."""
    conditions: list[Condition] = []
    """`Ready`, `Reconciling` and `Stalled` as kstatus reads them, `Finished` for any outcome,
    and `Degraded` while a part of the run is failing."""
    samples: SampleCounts = SampleCounts()
    """Progress."""
    tokens: int = 0
    """Tokens used by finished samples."""
    spent_tokens: int = 0
    """Tokens used by all attempts, those that are running or were lost too."""
    killed: dict[str, int] = {}
    """Finished samples that lost a process or their sandbox at a limit: `MemoryLimit` or `DiskLimit`, with `Default`
    before it where neither the task nor the run declares that limit."""
    waiting: list[Wait] = []
    """Why sandboxes aren't starting."""
    faults: dict[str, int] = {}
    """Attempts lost to the infrastructure, by reason. None of them is scored."""
    results: list[Result] = []
    """One for each log."""
    volume: str | None = None
    """The PersistentVolumeClaim that holds the buffer and logs. It outlives the EvalRun."""
    started_at: str | None = None
    """When the run's first pod was created."""
    finished_at: str | None = None
    """When the run ended."""
    last_retry: str | None = None
    """The last value of the `evalrun.dev/retry` annotation that was acted on."""
