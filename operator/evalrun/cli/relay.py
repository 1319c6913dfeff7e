"""Passes a browser's requests on to a server that it can't reach itself."""

from collections.abc import Mapping

import aiohttp
from aiohttp import web

# The first are about one connection. The credentials are the entrance's, or those of other ports of this machine.
_NOT_PASSED = ("connection", "keep-alive", "transfer-encoding", "upgrade", "expect", "authorization", "cookie")


def application(upstream: aiohttp.ClientSession) -> web.Application:
    """Host and Origin are passed as they came, so the server's own guards still apply."""

    async def relay(request: web.Request) -> web.StreamResponse:
        response = web.StreamResponse()
        try:
            async with upstream.request(
                request.method,
                request.rel_url,
                headers=_passed(request.headers),
                skip_auto_headers=("Accept-Encoding", "Content-Type"),
                data=request.content if request.body_exists else None,
                allow_redirects=False,
                auto_decompress=False,
                timeout=aiohttp.ClientTimeout(),  # None: a log may take long, and a browser that gives up cancels this.
            ) as answer:
                response.set_status(answer.status)
                response.headers.extend(_passed(answer.headers))
                await response.prepare(request)
                async for chunk in answer.content.iter_any():
                    await response.write(chunk)
        except aiohttp.ClientError as error:
            if not response.prepared:
                raise web.HTTPBadGateway(text="the server behind this address doesn't answer") from error
            if request.transport:
                request.transport.close()  # Or half an answer would pass for a whole one.
        return response

    app = web.Application()
    app.router.add_route("*", "/{path:.*}", relay)
    return app


def _passed(headers: Mapping[str, str]) -> list[tuple[str, str]]:
    return [(name, value) for name, value in headers.items() if name.lower() not in _NOT_PASSED]
