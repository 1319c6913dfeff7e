"""Reads the live view's feed."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from typing import NamedTuple

import aiohttp

from evalrun import kube
from evalrun.api import names
from evalrun.api.status import Phase
from evalrun.api.wire import Json
from evalrun.cli import lookup
from evalrun.cli.connect import PodGoneError, recorder_session
from evalrun.cli.output import CliError, UsageError, note

POLL_SECONDS = 0.3

_FINISHED_SAMPLES = ("completed", "errored", "skipped")
_FINISHED_RUNS = ("suspended", "succeeded", "failed", "cancelled", "ended")


class Choice(NamedTuple):
    """Which samples. Each field is named as in a sample's row, and None takes any."""

    id: str | None = None
    epoch: int | None = None
    task: str | None = None
    model: str | None = None

    def takes(self, row: Json) -> bool:
        return all(wanted in (None, row[name]) for name, wanted in self._asdict().items())

    def __str__(self) -> str:
        return ", ".join(f"{name} {wanted}" for name, wanted in self._asdict().items() if wanted is not None)


class Feed:
    def __init__(self, session: aiohttp.ClientSession) -> None:
        self.run: Json = {}
        self.samples: dict[str, Json] = {}
        self._session = session
        self._cursor = 0

    async def refresh(self) -> None:
        while True:
            page = await self._get("samples", after=self._cursor)
            self._cursor, self.run = page["cursor"], page["run"]
            for row in page["samples"]:
                log = self.run["logs"][row["log"]]
                self.samples[row["key"]] = row | {"task": log["task"], "model": log["model"]}
            if not page["more"]:
                return

    def matching(self, choice: Choice) -> list[Json]:
        """In the order of their logs and datasets. There are none until the run has loaded its tasks."""
        rows = [row for row in self.samples.values() if choice.takes(row)]
        if self.samples and not rows:
            raise UsageError(f"{self.run['name']} has no sample with {choice}")
        return sorted(rows, key=lambda row: list(map(int, row["key"].split("."))))

    async def events(self, after: int, rows: list[Json]) -> Json:
        """A page that has at least the events of these samples."""
        return await self._get("events", after=after, **({"sample": rows[0]["key"]} if len(rows) == 1 else {}))

    async def uncut(self, entry: Json) -> Json:
        if not entry["cut"]:
            return entry
        whole = await self._get("event", attempt=entry["attempt"], key=entry["key"])
        return entry | {"parts": whole["parts"], "cut": False}

    async def stop(self, choice: Choice, then: str) -> None:
        running = [row for row in self.matching(choice) if row["state"] == "running"]
        if not running:
            raise CliError(f"sample {choice.id} is not running")
        if len(running) > 1:
            raise UsageError(f"{len(running)} running samples have {choice}: choose with --epoch, --task or --model")
        async with self._session.post("/api/stop", json={"attempt": running[0]["attempt"], "then": then}) as response:
            if not response.ok:
                raise CliError(await response.text())

    async def _get(self, name: str, **query: str | int) -> Json:
        async with self._session.get(f"/api/{name}", params=query, raise_for_status=True) as response:
            page: Json = await response.json()
            return page


@contextlib.asynccontextmanager
async def at(session: aiohttp.ClientSession) -> AsyncIterator[Feed]:
    try:
        feed = Feed(session)
        await feed.refresh()
        yield feed
    except aiohttp.ClientResponseError as error:
        raise CliError(f"the recorder answered {error.status} {error.message}") from error
    except aiohttp.ClientError as error:
        raise PodGoneError(f"lost the connection to the recorder: {error}") from error


@contextlib.asynccontextmanager
async def of_run(api: kube.Api, namespace: str, run: str, uid: str | None) -> AsyncIterator[Feed]:
    await settled_phase(api, namespace, run, uid)
    async with recorder_session(api, namespace, run, uid) as session, at(session) as feed:
        yield feed


async def settled_phase(api: kube.Api, namespace: str, run: str, uid: str | None) -> Phase | None:
    """Waits while a recorder is on its way, since a reader would take the volume from it. None for a deleted run."""
    told = False
    while (found := await lookup.find(api, namespace, run, uid)).resource:
        phase = lookup.status_of(found.resource).phase
        if phase.finished or phase is Phase.SUSPENDED:
            return phase
        pods = await api.list(kube.POD, namespace, {names.RUN_UID_LABEL: found.uid, names.ROLE_LABEL: "recorder"})
        if any(pod["status"]["phase"] == "Running" and "deletionTimestamp" not in pod["metadata"] for pod in pods):
            return phase
        if not told:
            note(f"waiting for the recorder of {run}; `evalrun status {run}` says why")
        told = True
        await asyncio.sleep(1)
    return None


async def relay_events(
    connect: Callable[[], contextlib.AbstractAsyncContextManager[Feed]],
    choice: Choice,
    show: Callable[[Json, Json], None],
    *,
    follow: bool,
    full: bool = False,
) -> None:
    """Shows each entry with its sample's row, and each only once, even if the recorder is replaced on the way."""
    cursor, more, ended = 0, True, False
    while True:
        try:
            async with connect() as feed:
                while True:
                    rows = feed.matching(choice)
                    while rows and more:
                        page = await feed.events(cursor, rows)
                        chosen = [each for each in page["events"] if choice.takes(feed.samples[each["sample"]])]
                        chosen = [await feed.uncut(each) for each in chosen] if full else chosen
                        cursor, more = page["cursor"], page["more"]
                        for entry in chosen:
                            show(entry, feed.samples[entry["sample"]])
                    if ended or not follow:
                        return
                    # A sample's last events can trail its end, so one more look follows.
                    finished = bool(rows) and all(row["state"] in _FINISHED_SAMPLES for row in rows)
                    more, ended = True, finished or feed.run["state"] in _FINISHED_RUNS
                    await asyncio.sleep(POLL_SECONDS)
                    await feed.refresh()
        except PodGoneError:
            if not follow:
                raise
            await asyncio.sleep(POLL_SECONDS)
