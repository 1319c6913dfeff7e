"""Fetches a run's logs from its recorder, its volume or `logs.url`."""

import asyncio
import contextlib
import functools
import os
import shutil
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import BinaryIO
from urllib.parse import quote

import aiohttp

from evalrun import kube
from evalrun.cli import lookup
from evalrun.cli.connect import PodGoneError, recorder_session
from evalrun.cli.output import CliError

BUFFER_FILE = "run.db"
TRIES = 4

# The first byte of an unfinished log comes only once it has been compacted.
_TIMEOUT = aiohttp.ClientTimeout(total=None, sock_read=1800)


async def download_logs(
    api: kube.Api, namespace: str, run: str, folder: Path, *, uid: str | None = None, buffer: bool = False
) -> list[Path]:
    cause: Exception | None = None
    for pause in range(TRIES):
        await asyncio.sleep(pause)
        found = await lookup.find(api, namespace, run, uid)
        uid = found.uid
        if urls := _only_copies(found):
            if buffer:
                raise CliError(f"{run} has no buffer: its volume was freed once its logs were uploaded")
            return [await asyncio.to_thread(fetch_uploaded, url, folder) for url in urls]
        try:
            async with recorder_session(api, namespace, run, uid) as session:
                if paths := await fetch_served(session, folder, buffer=buffer):
                    return paths
                raise CliError(f"{run} has no logs, as it hasn't loaded its tasks: see `evalrun status {run}`")
        except (aiohttp.ClientError, PodGoneError) as error:
            cause = error  # A recorder goes away when its run ends, and then a reader takes its place.
    raise CliError(f"can't download the logs of {run}: {cause}")


async def fetch_served(session: aiohttp.ClientSession, folder: Path, *, buffer: bool) -> list[Path]:
    get = functools.partial(session.get, timeout=_TIMEOUT, raise_for_status=True)
    async with get("/logs") as response:
        wanted = {log_file(folder, name): f"/logs/{quote(name)}" for name in await response.json()}
    if buffer and wanted:
        wanted[folder / BUFFER_FILE] = "/buffer"
    for path, address in wanted.items():
        async with get(address) as response:
            with replacing(path) as file:
                async for chunk in response.content.iter_any():
                    file.write(chunk)
    return list(wanted)


def fetch_uploaded(url: str, folder: Path) -> Path:
    import fsspec

    path = log_file(folder, PurePosixPath(url).name)
    try:
        filesystem, remote = fsspec.url_to_fs(url)
        with filesystem.open(remote, "rb") as source, replacing(path) as file:
            shutil.copyfileobj(source, file)
    except Exception as error:  # Each store's client has errors of its own.
        raise CliError(f"can't read {url} with this machine's credentials: {type(error).__name__}: {error}") from error
    return path


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """The file takes its name only once it is whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".evalrun-{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            yield file
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _only_copies(found: lookup.Found) -> list[str]:
    """The logs' URLs, if the volume is gone or about to go."""
    if found.resource is None:
        return []
    status = lookup.status_of(found.resource)
    if found.volume and status.volume:
        return []
    url = found.resource["spec"].get("logs", {}).get("url")
    return [result.log for result in status.results if url and result.log.startswith(url.rstrip("/"))]


def log_file(folder: Path, name: str) -> Path:
    if Path(name).name != name or not name.endswith(".eval") or not name.isprintable():
        raise CliError(f"{name!r} is not the name of a log")
    return folder / name
