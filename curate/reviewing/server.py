"""Serve FiftyOne's App from this process, on loopback, and keep the page from reaching anywhere else."""

import asyncio
import contextlib
import logging
import socket
import threading
from collections.abc import Iterator
from typing import Any

from fiftyone.server.app import app
from hypercorn.asyncio import serve
from hypercorn.config import Config
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse, RedirectResponse
from starlette.routing import request_response
from starlette.types import ASGIApp

from curate.reviewing import tab_state
from curate.reviewing.api import PREFIX

# Even with tracking off, the App asks Google for its fonts. The browser enforces this policy instead.
_CONTENT_SECURITY_POLICY = b"default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:; frame-ancestors 'self'"
_FIRST_VIEW = "all-ears"
_GRACEFUL_STOP_SECONDS = 0.5
_POLL_SECONDS = 0.1
_JOIN_TIMEOUT_SECONDS = 5


def _is_from_another_site(request: HTTPConnection) -> bool:
    """Return whether a request comes from a page other than the App's.

    Any page that the reviewer has open can send requests to a port of their machine.
    """
    headers = request.headers
    is_foreign_origin = headers.get("origin", f"http://{headers['host']}") != f"http://{headers['host']}"
    return is_foreign_origin or headers.get("sec-fetch-site", "none") not in ("none", "same-origin")


@contextlib.contextmanager
def serving(listener: socket.socket, dataset: str, api: ASGIApp) -> Iterator[None]:
    """Serve the App and the review's `api` on `listener`, in a thread, while the block runs."""

    def handler(request: HTTPConnection) -> ASGIApp:
        path, is_navigation = request.url.path, request.headers.get("sec-fetch-mode") == "navigate"
        is_earlier_review = path.startswith("/datasets/ears-") and path != f"/datasets/{dataset}"
        if path == "/" or is_earlier_review:
            return RedirectResponse(f"/datasets/{dataset}?view={_FIRST_VIEW}")
        if _is_from_another_site(request) and not (is_navigation and path.startswith("/datasets/")):
            return PlainTextResponse("Only the App's own page may ask this.", 403)
        if path == tab_state.PATH:
            return request_response(tab_state.event_stream)
        return api if path.startswith(f"{PREFIX}/") else app

    async def confined(scope: Any, receive: Any, send: Any) -> None:
        async def with_policy(message: Any) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [
                    *message.get("headers", []),
                    (b"content-security-policy", _CONTENT_SECURITY_POLICY),
                ]
                if scope["path"].startswith("/plugins/"):  # or a browser runs the last version's scripts
                    message["headers"].append((b"cache-control", b"no-cache"))
            await send(message)

        await (handler(HTTPConnection(scope)) if scope["type"] == "http" else app)(scope, receive, with_policy)

    config = Config()
    config.bind = [f"fd://{listener.dup().detach()}"]
    config.loglevel = "ERROR"
    config.graceful_timeout = _GRACEFUL_STOP_SECONDS
    logging.getLogger("asyncio").setLevel(logging.CRITICAL)  # it reports every request that a browser abandons
    stopping = threading.Event()

    async def stopped() -> None:
        while not stopping.is_set():
            await asyncio.sleep(_POLL_SECONDS)

    local_only: Any = TrustedHostMiddleware(confined, ["127.0.0.1", "localhost"])
    thread = threading.Thread(
        target=asyncio.run, args=[serve(local_only, config, shutdown_trigger=stopped)], daemon=True
    )
    thread.start()
    try:
        yield
    finally:
        stopping.set()
        thread.join(_JOIN_TIMEOUT_SECONDS)
