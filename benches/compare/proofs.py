"""Checks, after the last round, that a feature was really at work. One that is bypassed would pass for fast."""

import re
import socket
import ssl
from collections.abc import Callable

from client import TIMEOUT_SECONDS, Connection
from errors import BenchmarkError
from processes import LOOPBACK
from proxies import Proxy
from shapes import PLAIN, Shape

Proof = Callable[[Proxy], None]


def tells_callers_apart(shape: Shape) -> Proof:
    """A key that is not found is replaced by the client's address, with no error."""

    def proof(proxy: Proxy) -> None:
        proxy.admin.call("PUT", "/api/rate_limits/per-key", {"rate": "1/h"})
        statuses = []
        with Connection(proxy.port) as connection:
            for new_caller in (1_000_000, 1_000_001, 1_000_000):
                connection.send(new_caller, shape)
                statuses.append(connection.receive_status())
        if statuses != [200, 200, 429]:
            raise BenchmarkError(f"callers were not told apart in {shape}: {statuses}")

    return proof


def answers_with(text: str, shape: Shape = PLAIN) -> Proof:
    def proof(proxy: Proxy) -> None:
        with Connection(proxy.port) as connection:
            connection.send(1, shape)
            if text.encode() not in (answer := connection.receive()).lower():
                raise BenchmarkError(f"expected {text!r} in {answer[:500]!r}")

    return proof


def refuses_strangers(shape: Shape, *, over_tls: bool = False) -> Proof:
    """The credential of `shape` is the last thing in its request, and is sent with one of its letters changed."""

    def proof(proxy: Proxy) -> None:
        request = shape.request(1)
        forged = request[:-10] + (b"A" if request[-10:-9] != b"A" else b"B") + request[-9:]
        connection = socket.create_connection((LOOPBACK, proxy.port), TIMEOUT_SECONDS)
        if over_tls:
            context = ssl.create_default_context(cafile=proxy.config.parent / "certificate.pem")
            connection = context.wrap_socket(connection, server_hostname="localhost")
        with connection:
            connection.sendall(forged)
            if not (answer := connection.recv(100)).startswith(b"HTTP/1.1 401"):
                raise BenchmarkError(f"a forged credential was answered {answer!r}")

    return proof


def falls_back_to(step: str) -> Proof:
    def proof(proxy: Proxy) -> None:
        proxy.admin.call("PUT", "/api/circuit_breakers/service", {"state": "open"})
        answers_with(f"tidegate-fallback: {step}")(proxy)

    return proof


def logged_every_request(proxy: Proxy) -> None:
    with (proxy.config.parent / "access.log").open("rb") as log:
        lines = sum(1 for _ in log)
    requests = sum(proxy.admin.status()["rate_limits"]["per-key"]["decisions"].values())
    # The last lines may not be written yet.
    if lines < 0.99 * requests:
        raise BenchmarkError(f"the access log has {lines} lines for {requests} requests")


def traced_one_in_a_hundred(proxy: Proxy) -> None:
    exported = re.search(rb'trace_spans_total\{result="exported"\} (\d+)', proxy.admin.call("GET", "/metrics"))
    spans = int(exported[1]) if exported else 0
    requests = sum(proxy.admin.status()["rate_limits"]["per-key"]["decisions"].values())
    # A request has two spans, and the last may not be sent yet.
    if spans < requests / 100:
        raise BenchmarkError(f"{spans} spans were exported for {requests} requests")


def sent_a_twentieth_to_the_second_side(proxy: Proxy) -> None:
    first, second = (side["requests"] for side in proxy.admin.status()["routes"]["all"]["split"])
    if not 0.03 < second / (first + second) < 0.07:
        raise BenchmarkError(f"the sides had {first} and {second} requests")
