"""Open-loop traffic: requests go out on a schedule, whatever became of the earlier ones."""

import asyncio
import random
import socket
import statistics
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from client import CONTENT_LENGTH
from errors import BenchmarkError
from processes import LOOPBACK

MOST_LATENESS_SECONDS = 0.025


@dataclass
class Request:
    at: float
    """Seconds into the run. Latency counts from here, even if the request went out later."""
    path: str
    headers: str = ""
    """Each ends with CRLF."""
    patience: float | None = None
    """If it is not the client's usual."""
    sent_late_by: float = 0
    latency: float | None = None
    """Of a 200 that came in time."""


def poisson_times(source: random.Random, rate: float, start: float, end: float) -> Iterator[float]:
    while (start := start + source.expovariate(rate)) < end:
        yield start


def check_punctuality(requests: Sequence[Request]) -> None:
    lateness = statistics.quantiles((request.sent_late_by for request in requests), n=100)[-1]
    if lateness > MOST_LATENESS_SECONDS:
        raise BenchmarkError(f"1% of the requests went out over {lateness * 1000:.0f} ms late: the machine is too busy")


class Client:
    """Reuses connections, and hangs up on an answer that takes longer than its patience."""

    def __init__(self, port: int, patience: float) -> None:
        self._port, self._patience = port, patience
        self._idle: list[socket.socket] = []
        self._loop = asyncio.get_running_loop()

    async def play(self, requests: Sequence[Request]) -> None:
        """Fills in the requests, and returns once each has ended."""
        start = self._loop.time()
        endings = []

        def settle(request: Request, ending: asyncio.Future[bool]) -> None:
            latency = self._loop.time() - start - request.at
            request.latency = latency if ending.result() and latency <= self._patience else None

        for request in requests:
            await asyncio.sleep(start + request.at - self._loop.time())
            request.sent_late_by = self._loop.time() - start - request.at
            endings.append(self.get(request.path, request.headers, request.patience))
            endings[-1].add_done_callback(partial(settle, request))
        await asyncio.gather(*endings)

    def get(self, path: str, headers: str = "", patience: float | None = None) -> asyncio.Future[bool]:
        """Resolves to whether a 200 came."""
        connection = self._idle.pop() if self._idle else socket.create_connection((LOOPBACK, self._port))
        connection.sendall(f"GET {path} HTTP/1.1\r\nHost: {LOOPBACK}\r\n{headers}\r\n".encode())
        ending: asyncio.Future[bool] = self._loop.create_future()

        def end(head: bytes) -> None:
            timer.cancel()
            self._loop.remove_reader(connection)
            if head and b"\r\nconnection: close" not in head.lower():
                self._idle.append(connection)
            else:
                connection.close()
            ending.set_result(head.startswith(b"HTTP/1.1 200"))

        timer = self._loop.call_later(patience or self._patience, end, b"")
        self._loop.add_reader(connection, _read_answer, connection, bytearray(), end)
        return ending


def _read_answer(connection: socket.socket, answer: bytearray, end: Callable[[bytes], None]) -> None:
    received = b""
    with suppress(ConnectionError):
        received = connection.recv(65536)
    answer += received
    head, separator, body = bytes(answer).partition(b"\r\n\r\n")
    length = CONTENT_LENGTH.search(head)
    if not received:
        end(b"")
    elif b"chunked" in head:
        if body.endswith(b"0\r\n\r\n"):
            end(head)
    elif separator and len(body) >= (int(length[1]) if length else 0):
        end(head)
