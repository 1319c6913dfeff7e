"""Files that come from a server, which may misbehave."""

import aiohttp
import pytest
from aiohttp import web

from evalrun.cli.download import fetch_served, fetch_uploaded
from evalrun.cli.output import CliError
from evalrun.recorder.server import serving


async def fetch(names, send, folder):
    async def listing(_):
        return web.json_response(names)

    app = web.Application()
    app.add_routes([web.get("/logs", listing), web.get("/logs/{name}", send)])
    async with serving(app, "127.0.0.1", 0) as port, aiohttp.ClientSession(f"http://127.0.0.1:{port}") as session:
        return await fetch_served(session, folder, buffer=False)


async def own_name(request):
    return web.Response(text=request.match_info["name"])


async def test_a_name_with_url_syntax_in_it_is_fetched_as_it_is(tmp_path):
    (path,) = await fetch(["12:00+01 a#b?%41.eval"], own_name, tmp_path / "new")
    assert path.read_text() == path.name == "12:00+01 a#b?%41.eval"


@pytest.mark.parametrize("name", ["../up.eval", "{folder}/up.eval", ".bashrc", "a\x1b[2J.eval"])
async def test_a_name_that_is_not_a_logs_writes_nothing(name, tmp_path):
    with pytest.raises(CliError, match="not the name of a log"):
        await fetch([name.format(folder=tmp_path)], own_name, tmp_path / "logs")
    assert not list(tmp_path.iterdir())


async def test_a_download_that_is_cut_leaves_the_earlier_file(tmp_path):
    async def half(request):
        response = web.StreamResponse(headers={"Content-Length": "100"})
        await response.prepare(request)
        await response.write(b"half")
        request.transport.close()
        return response

    (tmp_path / "a.eval").write_text("earlier")
    with pytest.raises(aiohttp.ClientPayloadError):
        await fetch(["a.eval"], half, tmp_path)
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"a.eval": "earlier"}


def test_an_uploaded_log_is_fetched_by_its_url_and_a_missing_one_is_named(tmp_path):
    (tmp_path / "a.eval").write_text("log")
    assert fetch_uploaded(f"file://{tmp_path}/a.eval", tmp_path / "logs").read_text() == "log"
    with pytest.raises(CliError, match=r"can't read file://.*b\.eval"):
        fetch_uploaded(f"file://{tmp_path}/b.eval", tmp_path / "logs")
