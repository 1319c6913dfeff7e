"""Keeps other web pages out. The view is shown on the user's localhost, which any page can name."""

from aiohttp import web
from aiohttp.typedefs import Handler

LOOPBACK_NAMES = ("127.0.0.1", "localhost", "[::1]")

HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'",
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def check_origin(request: web.Request) -> None:
    host = request.headers.get("Host", "")
    # After DNS rebinding a page is of the same origin as the view, but still sends its own name.
    if host.rpartition(":")[0] not in LOOPBACK_NAMES and host not in LOOPBACK_NAMES:
        raise web.HTTPForbidden(text="the live view answers only as localhost or 127.0.0.1")
    if request.headers.get("Origin") not in (None, f"http://{host}"):
        raise web.HTTPForbidden(text="the live view answers only its own page")


@web.middleware
async def own_page_only(request: web.Request, handler: Handler) -> web.StreamResponse:
    check_origin(request)
    # No form can send this type, and a script elsewhere would need a preflight, which is never granted.
    if request.method == "POST" and request.content_type != "application/json":
        raise web.HTTPUnsupportedMediaType(text="send application/json")
    return await handler(request)


async def add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(HEADERS)
