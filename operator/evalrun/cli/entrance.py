"""The port that a browser uses. Any user of the machine can connect to it, so it answers only those with its token."""

import contextlib
import secrets
from collections.abc import AsyncIterator

from aiohttp import web
from aiohttp.typedefs import Handler

from evalrun.recorder import server
from evalrun.recorder.view import guard

LOOPBACK = "127.0.0.1"
REFUSAL = "open the whole address that evalrun printed, or send its token as `Authorization: Bearer TOKEN`"


class Entrance:
    def __init__(self) -> None:
        self.port = 0
        self._token = secrets.token_hex(16)
        self._single_use: str | None = None

    @property
    def address(self) -> str:
        return self._address(self._token)

    def single_use_address(self) -> str:
        """For a command line, which other users can read."""
        self._single_use = secrets.token_hex(16)
        return self._address(self._single_use)

    def _address(self, token: str) -> str:
        return f"http://{LOOPBACK}:{self.port}/?token={token}"

    @web.middleware
    async def admit(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        guard.check_origin(request)
        cookie = f"evalrun-{self.port}"  # A host's ports share their cookies.
        scheme, _, bearer = request.headers.get("Authorization", "").partition(" ")
        known = _same(request.cookies.get(cookie, ""), self._token)
        known |= scheme.lower() == "bearer" and _same(bearer, self._token)
        if request.rel_url.raw_path == "/" and "token" in request.query:
            if self._redeem(request.query["token"]) or known:
                onward = web.HTTPSeeOther(request.rel_url.without_query_params("token"))
                # With Strict, a link in a terminal that is itself a web page would arrive without the cookie.
                onward.set_cookie(cookie, self._token, httponly=True, samesite="Lax")
                raise onward
        elif known:
            return await handler(request)
        raise web.HTTPUnauthorized(text=REFUSAL, headers={"WWW-Authenticate": "Bearer"})

    def _redeem(self, given: str) -> bool:
        if self._single_use and _same(given, self._single_use):
            self._single_use = None
            return True
        return _same(given, self._token)


@contextlib.asynccontextmanager
async def serving(app: web.Application) -> AsyncIterator[Entrance]:
    entrance = Entrance()
    app.middlewares.insert(0, entrance.admit)
    async with server.serving(app, LOOPBACK, 0) as entrance.port:
        yield entrance


def _same(given: str, token: str) -> bool:
    return given.isascii() and secrets.compare_digest(given, token)
