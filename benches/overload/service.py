"""An HTTP service with a number of workers and an unbounded queue. It keeps working for clients that have left.

Sockets are used directly, since asyncio's transports cost too much at a new connection for each request.
"""

import asyncio
import random
import re
import socket
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from processes import LOOPBACK

ANSWER = b"HTTP/1.1 200 OK\r\nContent-Length: 3\r\n\r\nok\n"
STREAM_HEAD = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
STREAM_BODY = b"3\r\nok\n\r\n0\r\n\r\n"
COST = re.compile(rb"\r\nx-cost: ([\d.]+)", re.IGNORECASE)
Dependency = Callable[[Callable[[], None]], object]
"""Is called after a request's own work, and keeps the worker until it calls back."""


class Service:
    """Takes requests without a body. Service times are uniform, from half to one and a half times the mean.

    A request's `X-Cost` multiplies its time. A request for /poll takes no worker, and is never answered.
    """

    def __init__(self, workers: int, mean_seconds: float, seed: int, dependency: Dependency | None = None) -> None:
        self.requests = 0
        self.streams = False
        """Whether it sends each head at once, and the body when the work is done."""
        self._workers, self._mean_seconds = workers, mean_seconds
        self._busy = 0
        self._dependency = dependency
        self._random = random.Random(seed)
        self._queue: deque[tuple[float, float, socket.socket]] = deque()
        self._loop = asyncio.get_running_loop()
        self._listener = socket.create_server((LOOPBACK, 0), backlog=4096)
        self._loop.add_reader(self._listener, self._accept)
        self.port: int = self._listener.getsockname()[1]

    def become(self, workers: int, mean_seconds: float) -> None:
        self._workers, self._mean_seconds = workers, mean_seconds
        self._start_work(self._loop.time())

    def _accept(self) -> None:
        connection, _ = self._listener.accept()
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._loop.add_reader(connection, self._read, connection, bytearray())

    def _read(self, connection: socket.socket, head: bytearray) -> None:
        received = b""
        with suppress(ConnectionError):
            received = connection.recv(65536)
        head += received
        if not received:
            self._loop.remove_reader(connection)
            connection.close()
        elif head.endswith(b"\r\n\r\n"):
            self.requests += 1
            if not head.startswith(b"GET /poll"):
                cost = COST.search(head)
                self._take(connection, float(cost[1]) if cost else 1)
            head.clear()

    def _take(self, connection: socket.socket, cost: float) -> None:
        if self.streams:
            with suppress(OSError):
                connection.send(STREAM_HEAD)
        self._queue.append((self._loop.time(), cost, connection))
        self._start_work(self._loop.time())

    def _start_work(self, free_since: float) -> None:
        while self._queue and self._busy < self._workers:
            arrived, cost, connection = self._queue.popleft()
            self._busy += 1
            # Counted from when the last request was due, so that late timers take nothing from the capacity.
            due = max(arrived, free_since) + cost * self._mean_seconds * self._random.uniform(0.5, 1.5)
            self._loop.call_at(due, self._end_work, connection, due)

    def _end_work(self, connection: socket.socket, due: float) -> None:
        if self._dependency:
            self._dependency(lambda: self._answer(connection, self._loop.time()))
        else:
            self._answer(connection, due)

    def _answer(self, connection: socket.socket, now: float) -> None:
        with suppress(OSError):
            connection.send(STREAM_BODY if self.streams else ANSWER)
        self._busy -= 1
        self._start_work(now)
