"""Compaction: streams one log from a buffer into a `.eval`. It needs only the file, and can run beside the writer."""

import contextlib
import json
import os
import sqlite3
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from evalrun.api.wire import Json, encode
from evalrun.recorder import pool, records, schema, zstd_zip

_SUMMARY_CHUNK_BYTES = 8 << 20


def compact(buffer: Path, log: int, destination: Path) -> None:
    """Write under a temporary name, read back, then rename. A log that hasn't ended gets the status `started`."""
    partial = destination.with_name(f".{destination.name}.partial")
    try:
        with contextlib.closing(sqlite3.connect(buffer)) as connection, partial.open("wb") as file:
            writer = zstd_zip.Writer(file)
            for name, chunks in _Members(connection, log, destination.parent):
                writer.add(name, chunks)
            writer.finish()
            file.flush()
            os.fsync(file.fileno())
        zstd_zip.verify(partial)
        partial.rename(destination)
    finally:
        partial.unlink(missing_ok=True)
    folder = os.open(destination.parent, os.O_RDONLY)
    os.fsync(folder)
    os.close(folder)


class _Members:
    """Reads with short queries only, since one long transaction would keep the live WAL from being reset."""

    def __init__(self, connection: sqlite3.Connection, log: int, scratch: Path) -> None:
        self._connection = connection
        self._log = log
        self._scratch = scratch

    def __iter__(self) -> Iterator[tuple[str, Iterator[bytes] | list[bytes]]]:
        query = "SELECT plan, ending, results, reductions FROM logs WHERE id = ?"
        ((plan, ending, results, reductions),) = self._rows(query, self._log)
        header = self._header(json.loads(plan)["header"], json.loads(ending or "{}"), json.loads(results or "{}"))
        yield "_journal/start.json", [encode({key: header[key] for key in ("version", "eval", "plan")})]
        with tempfile.SpooledTemporaryFile(_SUMMARY_CHUNK_BYTES, dir=str(self._scratch)) as summaries:
            summaries.write(b"[")
            for number, (name, body, summary) in enumerate(self._samples(ended=ending is not None)):
                yield f"samples/{name}.json", [body]
                summaries.write(b"," * bool(number) + summary)
            summaries.write(b"]")
            summaries.seek(0)
            yield "summaries.json", iter(lambda: summaries.read(_SUMMARY_CHUNK_BYTES), b"")
        if reductions:
            yield "reductions.json", [pool.decompress(reductions)]
        yield "header.json", [encode(header)]

    def _header(self, header: Json, ending: Json, results: Json) -> Json:
        stats = {**header["stats"], "completed_at": ending.get("completed_at", "")}
        images: dict[str, str] = {}
        for usage, pods in self._connection.execute("SELECT usage, pods FROM attempts WHERE log = ?", (self._log,)):
            records.add_usage(stats, json.loads(usage or "{}"))
            images |= {pod["image"]: pod["imageId"] for pod in json.loads(pods) if pod.get("imageId")}
        metadata = header["eval"]["metadata"]
        metadata["evalrun"] |= {"images": images, "spent": self._spent(stats.get("model_usage", {}))}
        outcome = {"status": ending.get("status", "started"), "error": ending.get("error"), "results": results}
        kept = {key: value for key, value in header.items() if key not in outcome}
        return kept | {"metadata": metadata, "stats": stats} | {key: value for key, value in outcome.items() if value}

    def _spent(self, scored: Json) -> Json:
        """By model, as `stats.model_usage`, but with the attempts that were lost."""
        spent: Json = {}
        records.add_usage(spent, scored)
        query = "SELECT model, calls.usage FROM calls JOIN attempts ON id = attempt WHERE log = ?"
        for model, usage in self._rows(query, self._log):
            records.add_usage(spent, {model: json.loads(usage)})
        return spent

    def _samples(self, ended: bool) -> Iterator[tuple[str, bytes, bytes]]:
        """Each sample's name, record and summary. Once the log has ended, an interrupted one is there as evidence."""
        query = "SELECT position, id FROM selection WHERE log = ?"
        ids = {position: schema.loaded_id(stored) for position, stored in self._rows(query, self._log)}
        setbacks: dict[tuple[int, int], list[str]] = defaultdict(list)
        query = "SELECT epoch, position, id FROM attempts WHERE log = ? AND outcome IS NOT 'committed' ORDER BY rowid"
        for epoch, position, attempt in self._rows(query, self._log):
            setbacks[epoch, position].append(attempt)

        def entry(epoch: int, position: int, body: bytes, summary: bytes) -> tuple[str, bytes, bytes]:
            retries = b",".join(map(self._evidence, setbacks.pop((epoch, position), ())))
            return f"{ids[position]}_epoch_{epoch}", b'%b,"error_retries":[%b]}' % (body[:-1], retries), summary

        query = "SELECT epoch, position, cursor FROM records WHERE log = ? ORDER BY epoch, position"
        for epoch, position, cursor in self._rows(query, self._log):
            ((body, summary),) = self._rows("SELECT body, summary FROM records WHERE cursor = ?", cursor) or [
                (None, None)
            ]
            if body is None:
                setbacks.pop((epoch, position), None)
            else:
                yield entry(epoch, position, self._unpack(body), pool.decompress(summary))
        for (epoch, position), attempts in sorted(setbacks.items()) if ended else ():
            query = "SELECT data FROM selection JOIN pool ON hash = source WHERE log = ? AND position = ?"
            source = json.loads(pool.decompress(self._rows(query, self._log, position)[0][0]))
            sample = records.unfinished(ids[position], epoch, source, records.CANCELLED)
            summary = {**records.summary_of(sample), "retries": len(attempts)}
            yield entry(epoch, position, encode(sample), encode(summary))

    def _evidence(self, attempt: str) -> bytes:
        """An `EvalRetryError` with all that the attempt is known to have done."""
        ((reason, message, evidence),) = self._rows(
            "SELECT reason, message, evidence FROM attempts WHERE id = ?", attempt
        )
        if evidence:
            return self._unpack(evidence)
        bodies = self._rows("SELECT body FROM events WHERE attempt = ? ORDER BY cursor", attempt)
        events = sorted((json.loads(self._unpack(body)) for (body,) in bodies), key=lambda event: event["timestamp"])
        return encode({**records.error(reason or "Interrupted", message or "it was still running"), "events": events})

    def _unpack(self, data: bytes) -> bytes:
        return pool.unpack(data, lambda key: self._rows("SELECT data FROM pool WHERE hash = ?", key)[0][0])

    def _rows(self, query: str, *parameters: object) -> list[Any]:
        return self._connection.execute(query, parameters).fetchall()
