"""What the buffer says of each sample, read as changes since the last look."""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from evalrun.api.wire import Json
from evalrun.recorder import gates, pool, records, schema
from evalrun.recorder.ledger import Key
from evalrun.recorder.view import scores
from evalrun.recorder.view.entries import cut
from evalrun.recorder.view.reader import Query
from evalrun.recorder.view.timeline import WORKER_NAME, address

PAGE_ATTEMPTS = 1000
MAX_METRICS = 50
MAX_MESSAGE, MAX_SCORE = 500, 40

_ATTEMPTS = f"""
    SELECT attempts.rowid, attempts.id, attempts.epoch, attempts.position, attempts.log, outcome, {WORKER_NAME},
           pods ->> '$[0].pod', started_at, reason, message, usage, kind, summary
    FROM attempts LEFT JOIN records
    ON (records.log, records.position, records.epoch, attempt) = (attempts.log, attempts.position, attempts.epoch, id)
    WHERE attempts.rowid IN (SELECT value FROM json_each(?) UNION ALL
                             SELECT * FROM (SELECT rowid FROM attempts WHERE rowid > ? ORDER BY rowid LIMIT ?))
    ORDER BY attempts.rowid"""


@dataclass
class _Log:
    task: str
    model: str
    epochs: int
    means: scores.Means = field(default_factory=scores.Means)
    metrics: list[Json] | None = None


class History:
    """Rows are never changed in place, so a reader may keep one."""

    def __init__(self) -> None:
        self._retry: list[Any] = []
        self._forget()

    def _forget(self) -> None:
        self.rows: dict[Key, Json] = {}
        self.name = ""
        self.tokens = 0
        self._logs: list[_Log] = []
        self._last_attempt = 0
        self._open: set[int] = set()

    def catch_up(self, query: Query) -> list[Key]:
        """The samples that have changed."""
        # A retry is the one thing that rewrites the past.
        if (retry := query("SELECT value FROM facts WHERE key = 'retry'")) != self._retry:
            self._retry = retry
            self._forget()
        changed = [] if self._logs else list(self._select(query))
        if self._logs:
            changed += self._attempts(query)
            self._results(query)
        return changed

    def logs(self) -> list[Json]:
        return [
            {
                "task": log.task,
                "model": log.model,
                "epochs": log.epochs,
                "provisional": not log.metrics,
                "scores": (log.metrics or log.means.listing())[:MAX_METRICS],
            }
            for log in self._logs
        ]

    def _select(self, query: Query) -> Iterator[Key]:
        for (name,) in query("SELECT value ->> 'name' FROM facts WHERE key = 'config'"):
            self.name = name
        for index, plan in query("SELECT id, plan FROM logs ORDER BY id"):
            spec = json.loads(plan)["header"]["eval"]
            self._logs.append(log := _Log(spec["task"], spec["model"], spec["config"].get("epochs") or 1))
            for position, name in query("SELECT position, id FROM selection WHERE log = ? ORDER BY position", index):
                for epoch in range(1, log.epochs + 1):
                    key = Key(epoch, position, index)
                    self.rows[key] = {
                        "key": address(key),
                        "id": str(schema.loaded_id(name)),
                        "epoch": epoch,
                        "log": index,
                    }
                    self.rows[key] |= {"state": "queued", "attempts": 0}
                    yield key

    def _attempts(self, query: Query) -> Iterator[Key]:
        while True:
            before = self._last_attempt
            for number, attempt, epoch, position, log, outcome, *details in query(
                _ATTEMPTS, json.dumps(list(self._open)), before, PAGE_ATTEMPTS
            ):
                if number in self._open and outcome is None:
                    continue
                key, is_new = Key(epoch, position, log), number > before
                (self._open.discard if outcome else self._open.add)(number)
                self._last_attempt = max(self._last_attempt, number)
                same = {name: self.rows[key][name] for name in ("key", "id", "epoch", "log")}
                counted = {"attempt": attempt, "attempts": self.rows[key]["attempts"] + is_new}
                self.rows[key] = same | counted | self._standing(self._logs[log], outcome, *details)
                yield key
            if self._last_attempt - before < PAGE_ATTEMPTS:
                return

    def _standing(self, log: _Log, outcome: str | None, *details: Any) -> Json:
        worker, pod, started, reason, message, usage, kind, summary = details
        tokens = records.tokens(json.loads(usage or "{}"))
        self.tokens += tokens
        if outcome is None:
            return {"state": "running", "worker": worker, "pod": pod, "started": started}
        if kind is None:
            return {"state": "queued", "reason": reason or "Error", "message": cut(message or "", MAX_MESSAGE)}
        result = json.loads(pool.decompress(summary)) if summary else {}
        values = dict(scores.values(result.get("scores") or {}))
        for name, value in values.items():
            log.means.add(name, value)
        limit = result.get("limit")
        return {
            "state": kind,
            "worker": worker,
            "pod": pod,
            "reason": reason or {"errored": "Error", "skipped": "EarlyStop"}.get(kind) or (limit and "Limit"),
            "message": cut(result.get("error") or limit or "", MAX_MESSAGE),
            "scores": {name: _short(value) for name, value in values.items()},
            "tokens": tokens,
            "seconds": result.get("total_time"),
        }

    def _results(self, query: Query) -> None:
        wanted = [index for index, log in enumerate(self._logs) if log.metrics is None]
        sql = "SELECT id, results FROM logs WHERE results NOT NULL AND id IN (SELECT value FROM json_each(?))"
        for index, results in query(sql, json.dumps(wanted)):
            self._logs[index].metrics = [
                {"name": each.key, "value": each.value if math.isfinite(each.value) else None, "samples": each.scored}
                for each in gates.metrics(json.loads(results))
            ]


def _short(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float) else cut(str(value), MAX_SCORE)
