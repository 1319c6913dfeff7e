"""The port that a browser uses, and the relay behind it, before a server on a private socket."""

import asyncio
import contextlib
import gzip
import tempfile

import aiohttp
import pytest
from aiohttp import web
from yarl import URL

from evalrun.cli import entrance, private, relay


@contextlib.asynccontextmanager
async def relayed(handler):
    """The entrance, and a client of it that keeps no cookies."""
    app = web.Application()
    app.router.add_route("*", "/{path:.*}", handler)
    runner = web.AppRunner(app, handler_cancellation=True)
    await runner.setup()
    with private.socket_path() as socket:
        await web.UnixSite(runner, socket).start()
        try:
            async with (
                private.session(socket) as upstream,
                entrance.serving(relay.application(upstream)) as page,
                aiohttp.ClientSession(URL(page.address).origin(), cookie_jar=aiohttp.DummyCookieJar()) as client,
            ):
                yield page, client
        finally:
            await runner.cleanup()


async def echo(request):
    return web.json_response({"path": request.raw_path, "headers": dict(request.headers), "body": await request.text()})


def token_of(page):
    return URL(page.address).query["token"]


def bearer(page):
    return {"Authorization": f"Bearer {token_of(page)}"}


async def test_nothing_is_passed_on_without_this_ports_token():
    async with relayed(echo) as (page, client), relayed(echo) as (other, _):
        for wrong in ("", "é", token_of(page)[:-1], token_of(other)):
            ways = [
                {},
                {"params": {"token": wrong}},
                {"headers": {"Authorization": f"Bearer {wrong}"}},
                {"headers": {"Cookie": f"evalrun-{page.port}={wrong}"}},
            ]
            for method, path in [("GET", "/"), ("GET", "/buffer"), ("POST", "/api/stop"), ("DELETE", "/any")]:
                for way in ways:
                    response = await client.request(method, path, **way)
                    assert (response.status, await response.text(), response.cookies) == (401, entrance.REFUSAL, {})


async def test_the_address_gives_a_cookie_and_leads_to_one_without_the_token():
    async with relayed(echo) as (page, client):
        for _ in range(2):
            response = await client.get(f"{page.address}&a=1", allow_redirects=False)
            assert (response.status, response.headers["Location"]) == (303, "/?a=1")
        (cookie,) = response.cookies.values()
        assert cookie["httponly"]
        among_others = f'a={{"b": 1, "c": "d e"}}; {cookie.key}={cookie.value}; z=1'
        assert (await client.get("/logs", headers={"Cookie": among_others})).status == 200


async def test_a_single_use_address_works_once_and_only_as_an_address():
    async with relayed(echo) as (page, client):
        address = URL(page.single_use_address())
        assert (await client.get("/", headers={"Authorization": f"Bearer {address.query['token']}"})).status == 401
        first, second = [await client.get(address, allow_redirects=False) for _ in range(2)]
        assert (first.status, second.status) == (303, 401)
        assert (await client.get(address, cookies=first.cookies, allow_redirects=False)).status == 303


@pytest.mark.parametrize("header", [{"Host": "other.example"}, {"Origin": "http://127.0.0.1:1"}])
async def test_another_page_is_refused_even_with_the_token(header):
    async with relayed(echo) as (page, client):
        assert (await client.get(page.address, headers=header, allow_redirects=False)).status == 403
        assert (await client.post("/api/stop", headers=header | bearer(page))).status == 403


async def test_a_request_arrives_as_it_was_sent_but_for_its_credentials():
    async with relayed(echo) as (page, client):
        path, origin = "/api/log-bytes/file%3A%2F%2F%2Fa%2B%20b%2541.eval?a=%2F%26&b", URL(page.address).origin()
        headers = bearer(page) | {"Cookie": "jupyter=secret", "Origin": str(origin)}
        seen = await (await client.post(URL(path, encoded=True), headers=headers, data="x" * 500_000)).json()
        assert (seen["path"], len(seen["body"])) == (path, 500_000)
        assert (seen["headers"]["Host"], seen["headers"]["Origin"]) == (origin.authority, str(origin))
        assert not {"Cookie", "Authorization"} & seen["headers"].keys()


async def test_an_answer_keeps_its_status_headers_and_encoding():
    async def packed(_):
        headers = [("Content-Encoding", "gzip"), ("Content-Security-Policy", "a"), ("Content-Security-Policy", "b")]
        return web.Response(status=409, body=gzip.compress(b"text"), headers=headers)

    async with relayed(packed) as (page, client):
        response = await client.get("/", headers=bearer(page))
        assert (response.status, await response.text()) == (409, "text")
        assert response.headers.getall("Content-Security-Policy") == ["a", "b"]


async def test_a_server_that_hangs_up_gives_an_error_and_never_a_short_answer(caplog):
    begun = asyncio.Event()

    async def hang_up(request):
        response = web.StreamResponse()
        if request.path == "/half":
            await response.prepare(request)
            await response.write(b"half")
            await begun.wait()
        request.transport.close()
        return response

    async with relayed(hang_up) as (page, client):
        assert (await client.get("/", headers=bearer(page))).status == 502
        response = await client.get("/half", headers=bearer(page))
        begun.set()
        with pytest.raises(aiohttp.ClientPayloadError):
            await response.read()
    assert not caplog.records


async def test_a_temporary_folder_too_deep_for_a_socket_is_not_used(tmp_path, monkeypatch):
    (deep := tmp_path / ("x" * 100)).mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(deep))
    async with relayed(echo) as (page, client):
        assert (await client.get("/", headers=bearer(page))).status == 200
