"""What the run has done and has still to do: in memory for deciding, and in the buffer for keeping.

Each method changes memory at once and queues the same change for the disk, so the two can't take different
orders. A caller that tells anyone of a change first waits for `Buffer.write()`.
"""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from evalrun.api.control import Problem
from evalrun.api.sandbox import EvalSandboxSpec
from evalrun.api.wire import Json, LogPlan, Selected, Selection, Summary, encode
from evalrun.recorder import policy, pool, records, schema
from evalrun.recorder.buffer import Buffer, Statement
from evalrun.recorder.policy import Charge
from evalrun.recorder.resources import Shortages
from evalrun.recorder.spending import Spending

Kind = Literal["completed", "errored", "skipped"]


class Key(NamedTuple):
    """One epoch of one sample. Keys sort in Inspect's order, with the logs side by side."""

    epoch: int
    position: int
    log: int


@dataclass
class Log:
    index: int
    plan: LogPlan
    counts: Counter[Kind] = field(default_factory=Counter)
    last_error: Json | None = None
    ending: Json | None = None
    """`status`, `error` and `completed_at`, once no more samples will run."""
    results: Json | None = None
    """Inspect's results. Empty when there will be none."""

    @property
    def config(self) -> Json:
        return self.plan.header["eval"]["config"]  # type: ignore[no-any-return]

    @property
    def epochs(self) -> int:
        return self.config.get("epochs") or 1

    @property
    def total(self) -> int:
        return len(self.plan.samples) * self.epochs

    @property
    def left(self) -> int:
        return self.total - self.counts.total()

    @property
    def failed(self) -> bool:
        return policy.too_many_errors(self.config, self.counts["errored"], self.total)


class Running(NamedTuple):
    key: Key
    worker: str | None


class Record(NamedTuple):
    """A finished sample, packed for the buffer. Packing is the slow part, so it can be done on a thread."""

    kind: Kind
    error: Json | None
    summary: bytes | None
    scoring: pool.Packed
    body: pool.Packed | None

    @classmethod
    def of(cls, sample: Json, summary: Json, scoring: Json, retries: int) -> "Record":
        error = sample.get("error")
        body = {name: value for name, value in sample.items() if name != "error_retries"}
        return cls(
            kind="errored" if error else "completed",
            error=error,
            summary=pool.compress(encode({**summary, "retries": retries})),
            scoring=pool.pack(encode(scoring)),
            body=pool.pack(encode(body)),
        )

    @classmethod
    def skipped(cls, stop: Json) -> "Record":
        return cls("skipped", None, None, pool.pack(encode(stop)), None)


class Ledger:
    def __init__(self, buffer: Buffer) -> None:
        self.buffer = buffer
        self.facts: dict[str, str] = {}
        self.logs: list[Log] = []
        self.shapes: dict[str, EvalSandboxSpec] = {}
        self.running: dict[str, Running] = {}
        self.done: dict[Key, Kind] = {}
        self.faults: Counter[str] = Counter()
        self.tokens = 0
        self.unscored = Spending(buffer)
        self.killed: dict[Key, str] = {}
        """Finished samples that reached a limit, with its name."""
        self.started_shapes: set[str | None] = set()
        self._shortages: dict[Key, Shortages] = {}
        self._setbacks: dict[Key, list[Charge | None]] = {}

    @classmethod
    async def load(cls, buffer: Buffer) -> "Ledger":
        self, read = cls(buffer), buffer.read
        self.facts = dict(await read("SELECT key, value FROM facts"))
        for key, spec in await read("SELECT key, spec FROM shapes"):
            self.shapes[key] = EvalSandboxSpec.model_validate_json(spec)
        for index, plan, ending, results in await read("SELECT id, plan, ending, results FROM logs ORDER BY id"):
            log = Log(index, LogPlan.model_validate(json.loads(plan)), ending=_parse(ending), results=_parse(results))
            rows = await read("SELECT id, digest, source, shape FROM selection WHERE log = ? ORDER BY position", index)
            log.plan.samples = [
                Selected(id=schema.loaded_id(row[0]), digest=row[1], source=row[2], shape=row[3]) for row in rows
            ]
            self.logs.append(log)
        for *key, kind, error in await read("SELECT epoch, position, log, kind, error FROM records ORDER BY cursor"):
            self._count(Key(*key), kind, _parse(error))
        await self.unscored.load()
        query = (
            "SELECT epoch, position, log, id, worker, outcome, charge, reason, usage, shortages, killed FROM attempts"
        )
        for *place, attempt, worker, outcome, charge, reason, usage, shortages, killed in await read(query):
            key = Key(*place)
            self.tokens += records.tokens(_parse(usage) or {})
            self._remember_shortages(key, _parse(shortages) or {})
            if worker:
                self.started_shapes.add(self.sample(key).shape)
            if usage is None:
                self.unscored.open(attempt)
            if outcome is None:
                self.running[attempt] = Running(key, worker)
            elif outcome != "committed":
                self._set_back(key, charge and Charge(charge), reason)
            elif killed:
                self.killed[key] = killed
        return self

    def remember(self, key: str, value: str | None) -> None:
        if value is None:
            self.facts.pop(key, None)
            self.buffer.write(("DELETE FROM facts WHERE key = ?", (key,)))
        else:
            self.facts[key] = value
            self.buffer.write(("INSERT OR REPLACE INTO facts VALUES (?, ?)", (key, value)))

    def selection(self) -> Selection | None:
        if not self.logs:
            return None
        return Selection(code=json.loads(self.facts["code"]), logs=[log.plan for log in self.logs], shapes=self.shapes)

    def select(self, selection: Selection) -> None:
        """Fix what the run does, unless that has been done."""
        if self.logs:
            return
        self.logs = [Log(index, plan) for index, plan in enumerate(selection.logs)]
        self.shapes = selection.shapes
        self.remember("code", json.dumps(selection.code))
        for key, spec in self.shapes.items():
            self.buffer.write(("INSERT INTO shapes VALUES (?, ?)", (key, spec.model_dump_json())))
        query = "INSERT INTO selection VALUES (?, ?, ?, ?, ?, ?)"
        for log in self.logs:
            self.buffer.write(
                ("INSERT INTO logs (id, plan) VALUES (?, ?)", (log.index, _text({**vars(log.plan), "samples": []}))),
                *(
                    (query, (log.index, position, schema.stored_id(each.id), each.digest, each.source, each.shape))
                    for position, each in enumerate(log.plan.samples)
                ),
            )

    def sample(self, key: Key) -> Selected:
        return self.logs[key.log].plan.samples[key.position]

    def pending(self) -> Iterator[Key]:
        taken = {running.key for running in self.running.values()}
        for log in self.logs:
            for epoch in range(1, log.epochs + 1):
                for position in range(len(log.plan.samples)):
                    if (key := Key(epoch, position, log.index)) not in self.done and key not in taken:
                        yield key

    def charges(self, key: Key) -> Counter[Charge]:
        return Counter(charge for charge in self._setbacks.get(key, ()) if charge)

    def retries(self, key: Key) -> int:
        return len(self._setbacks.get(key, ()))

    def shortages(self, key: Key) -> Shortages:
        """Over all of the sample's attempts."""
        return self._shortages.get(key, {})

    def begin(self, attempt: str, key: Key, worker: str | None, pods: list[Json]) -> None:
        self.running[attempt] = Running(key, worker)
        self.unscored.open(attempt)
        query = "INSERT INTO attempts (epoch, position, log, id, worker, pods, started_at) VALUES (?, ?, ?, ?, ?, ?, ?)"
        self.buffer.write((query, (*key, attempt, worker, _text(pods), records.now())))

    def add_events(self, attempt: str, service: str | None, events: Iterable[tuple[str, Json]]) -> None:
        """An event with a known key takes that one's place. Those of an ended attempt are still evidence."""
        query = "INSERT OR REPLACE INTO events (attempt, key, service, body) VALUES (?, ?, ?, ?)"
        bodies = [(key, pool.pack(encode(event))) for key, event in events]
        self.buffer.write(
            *(string for _, body in bodies for string in body.strings),
            *((query, (attempt, key, service, body.data)) for key, body in bodies),
        )

    async def sidecar_events(self, attempt: str) -> dict[str, Json]:
        rows = await self.buffer.read("SELECT key, body FROM events WHERE attempt = ? AND service NOT NULL", attempt)
        bodies = await pool.unpack_all(self.buffer, [body for _, body in rows])
        return {key: json.loads(body) for (key, _), body in zip(rows, bodies, strict=True)}

    def commit(self, attempt: str, record: Record, usage: Json, reason: str | None = None) -> bool:
        """Whether it counted. It doesn't once the attempt has ended, whoever still believes that they hold it."""
        if attempt not in self.running:
            return False
        key = self._end(attempt, "committed", reason=reason, usage=usage)
        self._count(key, record.kind, record.error)
        body, strings = record.body or (None, [])
        row = (*key, attempt, record.kind, _text(record.error), record.summary, record.scoring.data, body)
        query = """INSERT INTO records (epoch, position, log, attempt, kind, error, summary, scoring, body)
                   VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)"""
        self.buffer.write(*record.scoring.strings, *strings, (query, row))
        return True

    def retry(self, attempt: str, evidence: Json, usage: Json) -> None:
        packed = pool.pack(encode(evidence))
        self.buffer.write(*packed.strings)
        key = self._end(attempt, "retried", Charge.ERROR, None, evidence["message"], packed.data, usage)
        self._set_back(key, Charge.ERROR, None)

    def lose(self, attempt: str, cause: Problem, charge: Charge | None) -> None:
        key = self._end(attempt, "lost", charge, cause.reason, cause.message)
        self._set_back(key, charge, cause.reason)

    def record_shortages(self, attempt: str, shortages: Shortages) -> None:
        self._remember_shortages(self.running[attempt].key, shortages)
        self.buffer.write(("UPDATE attempts SET shortages = ? WHERE id = ?", (_text(shortages), attempt)))

    def record_kill(self, attempt: str, limit: str) -> None:
        """Just before its commit."""
        self.killed[self.running[attempt].key] = limit
        self.buffer.write(("UPDATE attempts SET killed = ? WHERE id = ?", (limit, attempt)))

    def record_teardown(self, attempt: str, outcome: str) -> None:
        self.buffer.write(("UPDATE attempts SET teardown = ? WHERE id = ?", (outcome, attempt)))

    def end_log(self, log: Log, status: str, error: Json | None = None) -> None:
        log.ending = {"status": status, "error": error, "completed_at": records.now()}
        self.buffer.write(("UPDATE logs SET ending = ? WHERE id = ?", (_text(log.ending), log.index)))

    def summarize(self, summary: Summary) -> None:
        log = self.logs[summary.log]
        if log.ending is None or log.results is not None:
            return
        if summary.error and log.ending["status"] == "success":
            self.end_log(log, "error", summary.error)
        log.results = summary.results or {}
        reductions = summary.reductions and pool.compress(summary.reductions.encode())
        query = "UPDATE logs SET results = ?, reductions = ? WHERE id = ?"
        self.buffer.write((query, (_text(log.results), reductions, log.index)))

    def reopen(self) -> None:
        """Make errored and unfinished samples pending again, with fresh budgets. Their past stays as evidence."""
        for key in [key for key, kind in self.done.items() if kind == "errored"]:
            del self.done[key]
            self.killed.pop(key, None)
            self._set_back(key, None, None)
        self._setbacks = {key: [None] * len(past) for key, past in self._setbacks.items()}
        statements: list[Statement] = [
            (
                """UPDATE attempts SET outcome = 'lost', reason = 'Retried', message = records.error ->> 'message'
                   FROM records WHERE records.attempt = attempts.id AND kind = 'errored'""",
                (),
            ),
            ("UPDATE attempts SET charge = NULL WHERE charge NOT NULL", ()),
            ("DELETE FROM records WHERE kind = 'errored'", ()),
        ]
        self.faults.clear()
        for log in self.logs:
            del log.counts["errored"]
            if log.left or (log.ending and log.ending["status"] != "success"):
                log.ending = log.results = log.last_error = None
                query = "UPDATE logs SET ending = NULL, results = NULL, reductions = NULL WHERE id = ?"
                statements.append((query, (log.index,)))
        self.buffer.write(*statements)

    def _end(
        self,
        attempt: str,
        outcome: str,
        charge: Charge | None = None,
        reason: str | None = None,
        message: str | None = None,
        evidence: bytes | None = None,
        usage: Json | None = None,
    ) -> Key:
        if usage is not None:
            self.tokens += records.tokens(usage)
            self.unscored.settle(attempt, usage)
        query = (
            "UPDATE attempts SET outcome = ?, charge = ?, reason = ?, message = ?, evidence = ?, usage = ? WHERE id = ?"
        )
        text = message and message.encode(errors="backslashreplace").decode()
        self.buffer.write((query, (outcome, charge, reason, text, evidence, _text(usage), attempt)))
        return self.running.pop(attempt).key

    def _count(self, key: Key, kind: Kind, error: Json | None) -> None:
        log = self.logs[key.log]
        self.done[key] = kind
        log.counts[kind] += 1
        log.last_error = error or log.last_error

    def _remember_shortages(self, key: Key, shortages: Shortages) -> None:
        for service, sizes in shortages.items():
            self._shortages.setdefault(key, {}).setdefault(service, {}).update(sizes)

    def _set_back(self, key: Key, charge: Charge | None, reason: str | None) -> None:
        self._setbacks.setdefault(key, []).append(charge)
        if charge and reason:
            self.faults[reason] += 1


def _text(value: object) -> str | None:
    return None if value is None else encode(value).decode()


def _parse(text: str | None) -> Json | None:
    return None if text is None else json.loads(text)
