"""What `view` and `events` open on this machine. A stand-in for the API server forwards to a real buffer."""

import asyncio
import contextlib
import json
from pathlib import Path
from urllib.parse import quote

import aiohttp
import psutil
import pytest
from aiohttp import web
from playwright.async_api import expect
from yarl import URL

from evalrun.cli import entrance
from evalrun.recorder.server import serving
from tests.browser import page  # noqa: F401
from tests.cli.support import BIN, NO_CLUSTER
from tests.view.recorded import command, recording

POD = {"metadata": {"name": "recorder"}, "status": {"phase": "Running"}}


def api_server(phase, view_port):
    async def forward(request):
        socket = web.WebSocketResponse(protocols=["v4.channel.k8s.io"])
        await socket.prepare(request)
        incoming, outgoing = await asyncio.open_connection("127.0.0.1", view_port)

        async def answer():
            for channel in (b"\0", b"\1"):
                await socket.send_bytes(channel + int(request.query["ports"]).to_bytes(2, "little"))
            while chunk := await incoming.read(2**16):
                await socket.send_bytes(b"\0" + chunk)

        answering = asyncio.create_task(answer())
        try:
            async for message in socket:
                outgoing.write(message.data[1:])
        finally:
            answering.cancel()
            outgoing.close()
        return socket

    async def get(request):
        objects = {
            "evalruns/nightly": {"metadata": {"uid": "uid"}, "spec": {}, "status": {"phase": phase}},
            "persistentvolumeclaims": {"metadata": {}, "items": []},
            "pods": {"metadata": {}, "items": [POD]},
            "pods/recorder": POD,
        }
        return web.json_response(objects[request.path.partition("/default/")[2]])

    app = web.Application()
    app.add_routes([web.get("/api/v1/namespaces/default/pods/recorder/portforward", forward), web.get("/{_:.*}", get)])
    return app


@pytest.fixture
def running(tmp_path):
    """Yields the command's process and its first line."""

    @contextlib.asynccontextmanager
    async def running(phase, *arguments, **env):
        async with (
            recording(tmp_path) as recorded,
            serving(api_server(phase, URL(recorded.url).port), "127.0.0.1", 0) as port,
        ):
            await recorded.select(3)
            recorded.begin("a", 0)
            await recorded.add("a", first=command("cat secret"))
            config = {
                "current-context": "test",
                "contexts": [{"name": "test", "context": {"cluster": "test"}}],
                "clusters": [{"name": "test", "cluster": {"server": f"http://127.0.0.1:{port}"}}],
            }
            (tmp_path / "kubeconfig").write_text(json.dumps(config))
            env = NO_CLUSTER | {"KUBECONFIG": str(tmp_path / "kubeconfig"), "HOME": str(tmp_path)} | env
            process = await asyncio.create_subprocess_exec(
                BIN / "evalrun", *arguments, env=env, stdout=asyncio.subprocess.PIPE
            )
            try:
                yield process, await next_line(process)
            finally:
                process.terminate()
                await process.wait()

    return running


async def next_line(process):
    return (await process.stdout.readline()).decode().strip()


def listeners(process):
    """The TCP ports and the Unix sockets of a process and its children."""
    parent = psutil.Process(process.pid)
    family = [parent, *parent.children(recursive=True)]
    ports = {each.laddr.port for one in family for each in one.net_connections("tcp") if each.status == "LISTEN"}
    return ports, {Path(each.laddr) for one in family for each in one.net_connections("unix") if each.laddr}


async def status(url, **options):
    async with aiohttp.request("GET", url, allow_redirects=False, **options) as response:
        return response.status


async def test_a_command_for_the_terminal_opens_no_port_and_removes_its_private_socket(running):
    async with running("Running", "events", "nightly", "--follow") as (process, line):
        assert "cat secret" in line
        ports, sockets = listeners(process)
        assert not ports
        assert [socket.parent.stat().st_mode & 0o777 for socket in sockets] == [0o700]
    assert not sockets.pop().parent.exists()


@pytest.mark.parametrize(("phase", "path"), [("Running", "/api/samples"), ("Succeeded", "/api/logs")])
async def test_view_opens_one_port_which_wants_the_token(running, phase, path):
    async with running(phase, "view", "nightly", "--no-browser") as (process, line):
        address = URL(line)
        assert await status(address.with_path(path)) == 401
        assert (
            await status(address.with_path(path), headers={"Authorization": f"Bearer {address.query['token']}"}) == 200
        )
        ports, sockets = listeners(process)
        assert ports == {address.port}
        assert [socket.parent.stat().st_mode & 0o777 for socket in sockets] == [0o700]


async def test_inspects_viewer_reads_no_file_but_the_logs(running, tmp_path):
    (file := tmp_path / "other.eval").write_text("mine")
    async with running("Succeeded", "view", "nightly", "--no-browser", INSPECT_VIEW_AUTHORIZATION_TOKEN="a") as (
        _,
        line,
    ):
        address = URL(line)
        url = address.with_path(f"/api/log-size/{quote(str(file), safe='')}", encoded=True)
        assert await status(url, headers={"Authorization": f"Bearer {address.query['token']}"}) == 403


async def test_the_browsers_command_line_lets_in_only_once(running):
    async with running("Running", "view", "nightly", BROWSER="echo") as (process, printed):
        handed = await next_line(process)
        assert [await status(each) for each in (handed, handed, printed)] == [303, 401, 303]


async def test_a_browser_keeps_two_pages_open_and_may_come_by_a_link(running, page):  # noqa: F811
    async with running("Running", "view", "nightly", "--no-browser") as (_, address):
        await page.set_content(f'<a href="{address}#sample=0.0.1">link</a>')
        await page.get_by_role("link").click()
        await expect(page.locator("#timeline")).to_contain_text("cat secret")
        kept = page.url
        assert kept == f"{URL(address).origin()}/#sample=0.0.1"

        async with entrance.serving(web.Application()) as second:
            await page.goto(second.address)
        await page.goto(kept)
        await expect(page.locator("#timeline")).to_contain_text("cat secret")


async def test_a_browser_shows_an_ended_run_in_inspects_viewer(running, page):  # noqa: F811
    async with running("Succeeded", "view", "nightly", "--no-browser") as (_, address):
        await page.goto(address)
        await expect(page.get_by_text("mockllm/model").first).to_be_visible()
        await page.goto("about:blank")
