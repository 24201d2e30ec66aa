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
from starlette.responses import RedirectResponse

# Even with tracking off, the App asks Google for its fonts. The browser enforces this policy instead.
_POLICY = b"default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:"


@contextlib.contextmanager
def serving(listener: socket.socket, home: str) -> Iterator[None]:
    """`home` is the path that the bare address leads to."""

    async def confined(scope: Any, receive: Any, send: Any) -> None:
        async def with_policy(message: Any) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message.get("headers", []), (b"content-security-policy", _POLICY)]
            await send(message)

        await (RedirectResponse(home) if scope.get("path") == "/" else app)(scope, receive, with_policy)

    config = Config()
    config.bind, config.loglevel, config.graceful_timeout = [f"fd://{listener.dup().detach()}"], "ERROR", 0.5
    logging.getLogger("asyncio").setLevel(logging.CRITICAL)  # it reports every request that a browser abandons
    stopping = threading.Event()

    async def stopped() -> None:
        while not stopping.is_set():
            await asyncio.sleep(0.1)

    local_only: Any = TrustedHostMiddleware(confined, ["127.0.0.1", "localhost"])
    thread = threading.Thread(
        target=asyncio.run, args=[serve(local_only, config, shutdown_trigger=stopped)], daemon=True
    )
    thread.start()
    try:
        yield
    finally:
        stopping.set()
        thread.join(5)
