"""Starts viser so that only a client with its link can connect.

By default, viser accepts a WebSocket from any site in the browser and from any user of the machine.
"""

import contextlib
import io
import logging
import secrets
from collections.abc import Callable
from http import HTTPStatus
from unittest import mock

import viser
import websockets.asyncio.server
from websockets.asyncio.server import ServerConnection
from websockets.http11 import Request, Response

from rigkit import Fault

HOST = "127.0.0.1"
FIRST_PORT = 8642
_SECURITY_HEADERS = {
    # viser's page unpacks itself, so scripts cannot be pinned. Requests to other origins are still blocked.
    "Content-Security-Policy": "default-src 'self' data: blob: 'unsafe-inline' 'unsafe-eval'; frame-ancestors 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
}


def open_server(title: str) -> tuple[viser.ViserServer, str]:
    """Start a server called `title` on the first free port, and return it with its link.

    The link's path is a random key, which the page's WebSocket inherits. Raises Fault if the installed viser
    bypasses the access check.
    """
    key = secrets.token_urlsafe(18)
    serve: Callable[..., object] = websockets.asyncio.server.serve
    is_guarded = False

    def serve_with_access_check(
        *arguments: object, process_request: Callable[[ServerConnection, Request], Response | None], **options: object
    ) -> object:
        def check_request(connection: ServerConnection, request: Request) -> Response | None:
            allowed_origins = [f"http://{host}" for host in request.headers.get_all("Host")]
            provided_key = request.path.partition("?")[0].strip("/")
            is_cross_origin = any(origin not in allowed_origins for origin in request.headers.get_all("Origin"))
            if is_cross_origin or not secrets.compare_digest(provided_key.encode(errors="replace"), key.encode()):
                return connection.respond(HTTPStatus.FORBIDDEN, "Open the whole link that rigkit printed.\n")
            request.path = "/"
            response = process_request(connection, request)
            if response is not None:
                response.headers.update(_SECURITY_HEADERS)
            return response

        nonlocal is_guarded
        is_guarded = True
        return serve(*arguments, process_request=check_request, **options)

    logging.getLogger("websockets").setLevel(logging.CRITICAL)  # It logs an error for each closed tab.
    with (
        mock.patch.object(websockets.asyncio.server, "serve", serve_with_access_check),
        contextlib.redirect_stdout(io.StringIO()),  # Its banner has a link without the key.
    ):
        server = viser.ViserServer(HOST, FIRST_PORT, label=title, verbose=False)
    if not is_guarded:
        server.stop()
        raise Fault(f"viser {viser.__version__} cannot be closed to other sites. Install the extra `view` again")
    server.request_share_url = lambda verbose=True: None  # type: ignore[method-assign]  # It would open a public tunnel.
    return server, f"http://{HOST}:{server.get_port()}/{key}/"
