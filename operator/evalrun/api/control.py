"""What the operator gives a run's pods, and what the recorder reports back."""

from typing import Literal

from evalrun.api.base import Model
from evalrun.api.run import EvalRunSpec
from evalrun.api.status import Result, SampleCounts, Wait

RUN_FILE = "/etc/evalrun/run.json"
"""The recorder's `RunConfig`."""

Waivable = Literal["apiServer", "dns"]


class RunConfig(Model):
    """Fixed when the run starts."""

    name: str
    namespace: str
    uid: str
    spec: EvalRunSpec
    default_image: str
    """The sandbox image for tasks that name none, where the spec names none either."""
    prove_isolation: bool = True
    waived: list[Waivable] | None = None
    """The targets that the proof leaves out."""


class Problem(Model):
    reason: str
    message: str


class Stop(Problem):
    action: Literal["suspend", "cancel", "fail"]


class LostWorker(Problem):
    uid: str
    own_fault: bool
    """It crashed or ran out of memory, and wasn't evicted, deleted or on a lost node."""


class Instruction(Model):
    """The body of `POST /operator/sync`. It states what is wanted now, so sending it twice changes nothing."""

    concurrency: int
    workers: int
    """A worker whose index is this or more takes no new sample, and exits with 0 after its last."""
    live_workers: list[str] | None = None
    """The UIDs of the worker pods that exist and haven't ended."""
    lost_workers: list[LostWorker] = []
    stop: Stop | None = None
    retry: str | None = None
    """A new value reopens a finished run's errored samples."""
    seen: int | None = None
    """The `revision` of the last report. While it is current, the answer waits up to 20 s for a change."""


class Report(Model):
    revision: int
    state: Literal["loading", "running", "finishing", "suspended", "succeeded", "failed", "cancelled"]
    """From `suspended` on, every sandbox is gone, all is on disk, and the run's pods may be deleted."""
    outcome: Problem | None = None
    """Why it failed or was cancelled."""
    degraded: Problem | None = None
    """Storage, an upload, a teardown or a worker's start is failing, and is being retried."""
    wants_workers: bool = True
    """False once workers have nothing more to do."""
    unresponsive_workers: list[str] = []
    """The UIDs of worker pods that have long been silent, and should be replaced."""
    unheard_workers: list[str] = []
    """The UIDs of live worker pods that have yet to reach this recorder."""
    samples: SampleCounts = SampleCounts()
    tokens: int = 0
    spent_tokens: int = 0
    killed: dict[str, int] = {}
    waiting: list[Wait] = []
    faults: dict[str, int] = {}
    results: list[Result] = []
    uploaded: bool = False
    """Every log is at `logs.url`, verified, and no sample is left to retry, so the volume may go."""
    retry: str | None = None
    """The last `Instruction.retry` that was acted on."""
