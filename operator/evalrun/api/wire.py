"""What a worker and its recorder say to each other. Each message is the body of `POST /worker/<name>`.

Inspect's own records travel as plain JSON, so the worker's version of Inspect is its own business.
Every call may be repeated: the second has no further effect.
"""

import json
from typing import Annotated, Any, Literal

from pydantic import Field

from evalrun.api.base import Model
from evalrun.api.control import Problem, RunConfig
from evalrun.api.sandbox import EvalSandboxSpec, ServiceStatus

Json = dict[str, Any]

WORKER_HEADER = "EvalRun-Worker"
"""Carries the UID of the calling worker's pod."""

MAX_MESSAGE_BYTES = 1 << 30
HEARTBEAT_SECONDS = 3

_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=vars)


def encode(value: object) -> bytes:
    """Compact JSON that keeps NaN, which Inspect uses for "unscored"."""
    return _ENCODER.encode(value).encode(errors="backslashreplace")


class Nothing(Model):
    pass


class Heartbeat(Model):
    index: int


class Failure(Model):
    """The worker can't load the run's tasks."""

    index: int
    cause: Problem
    lasting: bool
    """No other try would fare better."""


class Welcome(Model):
    config: RunConfig
    local: bool
    """Sandboxes are processes on this machine, and not pods."""
    pins: dict[str, str]
    selected: bool
    """The selection is fixed already, so there is no need to store sources."""


class Pin(Model):
    """The first value given for a key holds for the whole run, and is the answer."""

    key: str
    value: str


class Sources(Model):
    """Dataset samples as JSON text, by its SHA-256. A request that gives only keys asks for their texts."""

    texts: dict[str, str]


class Selected(Model):
    id: int | str
    digest: str
    """Identifies the sample's content, apart from its id."""
    source: str
    """The key of its text in `Sources`. It differs from `digest` where only a stub could be stored."""
    shape: str | None = None
    """The key of its sandbox in `Selection.shapes`."""


class LogPlan(Model):
    """One task on one model."""

    entry: str
    """The task's name in the spec."""
    file: Annotated[str, Field(pattern=r"^[^/\x00]+\.eval$")]
    header: Json
    """Inspect's header for a plain run that hasn't started."""
    max_samples: int | None = None
    samples: list[Selected] = []


class Selection(Model):
    """All that the run will do. The first one offered is fixed, and is the answer to every offer."""

    code: dict[str, str]
    """The version or hash of each package and file that the tasks were loaded from."""
    logs: list[LogPlan]
    shapes: dict[str, EvalSandboxSpec]


class Poll(Model):
    index: int
    name: str
    holding: list[str]
    """The attempts that the worker has been given and has heard no end of."""
    stopped: list[str]
    """Those of them that it has been told to stop."""
    summarizing: list[int]


class Claim(Model):
    attempt: str
    """The fencing token: once the attempt has ended, nothing sent under it counts."""
    log: int
    position: int
    epoch: int
    last_try: bool
    """An error now is final, since `retry_on_error` is spent."""
    services: list[ServiceStatus] = []
    ports: dict[str, int] = {}
    gateway: str | None = None


StopAction = Literal["score", "error"]


class Orders(Model):
    claims: list[Claim] = []
    revoked: list[str] = []
    """Attempts that are over, committed or not."""
    stops: dict[str, StopAction] = {}
    summarize: list[int] = []
    """Logs whose metrics this worker is to compute."""
    retire: bool = False


class Events(Model):
    """Inspect's events as they happen. They feed the live view, and are the evidence if the attempt is lost."""

    events: list[tuple[str, Json]]
    """Each with its attempt."""


class Silence(Model):
    """A service has stopped answering. The recorder says whose doing that is."""

    attempt: str
    service: str
    proxy_answers: bool
    detail: str


class Verdict(Model):
    ended: str | None
    """How the sandbox ended itself. None means that it was lost, and the attempt with it."""


class Abandon(Model):
    """The worker can't go on with an attempt, by no fault of the task's."""

    attempt: str
    cause: Problem


class Finish(Model):
    """The end of an attempt, as exactly one of `sample`, `retry` and `skip`."""

    attempt: str
    sample: Json | None = None
    """The condensed sample, for the log."""
    summary: Json | None = None
    scoring: Json | None = None
    """What metrics need of it."""
    retry: Json | None = None
    """The error that `retry_on_error` allows to be retried."""
    skip: Json | None = None
    """The task's own early stop."""
    usage: Json = {}


class ScoresRequest(Model):
    log: int
    after: int = 0


class Scored(Model):
    cursor: int
    attempt: str
    position: int
    epoch: int
    skipped: bool
    scoring: Json
    """`Finish.scoring`, or `Finish.skip` if skipped."""


class Scores(Model):
    """A page of a log's finished samples, in the order of their commits. An empty one is the last."""

    page: list[Scored]


class Summary(Model):
    log: int
    results: Json | None = None
    reductions: str | None = None
    """JSON text, which is large and which the recorder has no need to read."""
    error: Json | None = None
    """Why the metrics couldn't be computed."""
