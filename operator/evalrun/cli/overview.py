"""`evalrun list` and `status`."""

from datetime import UTC, datetime
from typing import Any

from evalrun import kube
from evalrun.cli import display, lookup
from evalrun.cli.output import Format, dump, note, one_line, say, table

DELETED = "Deleted"
"""In place of a phase, for a volume that has outlived its EvalRun."""


async def list_runs(api: kube.Api, namespace: str | None, form: Format) -> None:
    rows = [_of_run(resource) for resource in await api.list(kube.EVAL_RUN, namespace)]
    known = {row["uid"] for row in rows}
    rows += [_of_volume(each) for each in await lookup.volumes(api, namespace) if lookup.volume_uid(each) not in known]
    rows.sort(key=lambda row: (row["namespace"], row["created"], row["name"]))
    if form is not Format.TEXT:
        dump(rows, form)
    elif rows:
        first = 1 if namespace else 0
        headings = ("namespace", "name", "phase", "samples", "errored", "score", "reason", "age", "uid")
        table(headings[first:], [_cells(row)[first:] for row in rows])
    else:
        note(f"There are no runs in namespace {namespace}." if namespace else "There are no runs.")


async def show_status(api: kube.Api, namespace: str, name: str, uid: str | None, form: Format) -> None:
    found = await lookup.find(api, namespace, name, uid)
    if form is not Format.TEXT:
        dump(_of_run(found.resource) if found.resource else _of_volume(found.volume or {}), form)
        return
    if found.resource is None:
        say(f"{name} was deleted. `evalrun download {name} --uid {found.uid[:8]}` fetches its logs from its volume.")
        return
    status = lookup.status_of(found.resource)
    facts = [
        ("Phase", status.phase),
        ("Reason", display.headline(status)),
        ("Progress", display.tally(status) if status.samples.total else None),
        *(("Held up", each) for each in display.obstacles(status)),
        ("Spent", f"{status.spent_tokens:,} tokens over all attempts" if status.spent_tokens > status.tokens else None),
        ("Faults", ", ".join(f"{count} {reason}" for reason, count in status.faults.items())),
        ("Killed", ", ".join(f"{count} at {limit}" for limit, count in status.killed.items())),
        ("Started", status.started_at),
        ("Finished", status.finished_at),
        ("Volume", status.volume),
        *(("Log", result.log) for result in status.results),
    ]
    for label, value in facts:
        if value:
            say(f"{label + ':':<10}{one_line(value)}")
    if status.results:
        say()
        display.results(status)


def _of_run(resource: kube.Object) -> dict[str, Any]:
    status = lookup.status_of(resource)
    return _identity(resource["metadata"]) | {"reason": display.reason(status)} | status.dump()


def _of_volume(volume: kube.Object) -> dict[str, Any]:
    run = {"name": lookup.volume_run(volume), "uid": lookup.volume_uid(volume)}
    kept = {"reason": "LogsKept", "phase": DELETED, "volume": volume["metadata"]["name"]}
    return _identity(volume["metadata"] | run) | kept


def _identity(metadata: kube.Object) -> dict[str, Any]:
    return {key: metadata[key] for key in ("name", "namespace", "uid")} | {"created": metadata["creationTimestamp"]}


def _cells(row: dict[str, Any]) -> list[object]:
    samples, results = row.get("samples"), row.get("results", [])
    counts = [f"{samples['completed']}/{samples['total']}", samples["errored"]] if samples else ["", ""]
    metrics = results[0]["metrics"] if len(results) == 1 else {}
    score = next((f"{name}={value:.3g}" for name, value in metrics.items()), "")
    return [row["namespace"], row["name"], row["phase"], *counts, score, row["reason"], _age(row), row["uid"][:8]]


def _age(row: dict[str, Any]) -> str:
    seconds = max(0, int((datetime.now(UTC) - datetime.fromisoformat(row["created"])).total_seconds()))
    units = {"d": 86_400, "h": 3600, "m": 60}
    return next((f"{seconds // size}{unit}" for unit, size in units.items() if seconds >= 2 * size), f"{seconds}s")
