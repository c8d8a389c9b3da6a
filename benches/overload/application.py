"""A small shop for real application servers. A request takes 20 ms, or as many times that as its X-Cost says."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

WORKERS = 4
SERVICE_SECONDS = 0.02
BODY = b"ok\n"
THREADS = ThreadPoolExecutor(WORKERS)


def wsgi(environment: dict[str, Any], start: Callable[[str, list[tuple[str, str]]], object]) -> Iterable[bytes]:
    time.sleep(SERVICE_SECONDS * float(environment.get("HTTP_X_COST", 1)))
    start("200 OK", [("Content-Length", str(len(BODY)))])
    return [BODY]


async def asgi(scope: dict[str, Any], _receive: object, send: Callable[[dict[str, Any]], Awaitable[None]]) -> None:
    """Works in a pool of threads, as frameworks do for handlers that block."""
    cost = float(dict(scope["headers"]).get(b"x-cost", 1))
    await asyncio.get_running_loop().run_in_executor(THREADS, time.sleep, SERVICE_SECONDS * cost)
    await send({"type": "http.response.start", "status": 200, "headers": [(b"content-length", b"%d" % len(BODY))]})
    await send({"type": "http.response.body", "body": BODY})
