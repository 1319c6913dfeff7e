"""Keeps a run's page open on this machine."""

import asyncio
import contextlib
import os
import sys
import tempfile
import threading
import webbrowser
from pathlib import Path

import aiohttp

from evalrun import kube
from evalrun.api.status import Phase
from evalrun.cli import entrance, private, relay
from evalrun.cli.connect import PodGoneError, recorder_session
from evalrun.cli.download import download_logs
from evalrun.cli.feed import settled_phase
from evalrun.cli.output import CliError, note, say

CHECK_SECONDS = 2


async def serve_live_page(api: kube.Api, namespace: str, run: str, uid: str | None, browser: bool) -> None:
    """Returns when the run has ended. A recorder's successor has its name, so the page's address outlasts it."""

    async def source() -> str | None:
        phase = await settled_phase(api, namespace, run, uid)
        return None if phase is None or phase.finished else "reader" if phase is Phase.SUSPENDED else "recorder"

    while serving := await source():
        with contextlib.suppress(PodGoneError):
            async with (
                recorder_session(api, namespace, run, uid) as session,
                entrance.serving(relay.application(session)) as page,
            ):
                _announce(f"{run} is live at this address until Ctrl-C:", page, browser)
                while await source() == serving:  # noqa: ASYNC110
                    await asyncio.sleep(CHECK_SECONDS)
        await asyncio.sleep(CHECK_SECONDS / 10)


async def serve_logs(api: kube.Api, namespace: str, run: str, uid: str | None, browser: bool) -> None:
    with tempfile.TemporaryDirectory(prefix="evalrun-") as folder, private.socket_path() as socket:
        await download_logs(api, namespace, run, Path(folder), uid=uid)
        async with private.session(socket) as session, entrance.serving(relay.application(session)) as page:
            # Inspect checks Host and Origin against its port. As that is taken, it can never come to listen there.
            viewer = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-m", "evalrun.cli.inspect_on_socket", socket),
                *("view", "--log-dir", folder, "--port", str(page.port)),
                env=os.environ | {"INSPECT_VIEW_AUTHORIZATION_TOKEN": ""},  # One of the user's would lock us out.
                stdout=asyncio.subprocess.DEVNULL,
            )
            try:
                while viewer.returncode is None and not await _answers(session):  # noqa: ASYNC110
                    await asyncio.sleep(0.1)
                if viewer.returncode is None:
                    _announce(f"{run} has ended; `inspect view` shows it until Ctrl-C:", page, browser)
                if status := await viewer.wait():
                    raise CliError(f"`inspect view` ended with status {status}")
            finally:
                with contextlib.suppress(ProcessLookupError):
                    viewer.kill()
                await viewer.wait()


async def _answers(session: aiohttp.ClientSession) -> bool:
    with contextlib.suppress(aiohttp.ClientError):
        async with session.head("/"):
            return True
    return False


def _announce(message: str, page: entrance.Entrance, browser: bool) -> None:
    note(message)
    say(page.address)
    if browser:  # Some browsers return only when they are closed.
        threading.Thread(target=webbrowser.open, args=(page.single_use_address(),), daemon=True).start()
