"""Measures how far a proxy's memory grows while a big body goes to a slow reader."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing
from http.client import HTTPConnection, HTTPException, HTTPResponse
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from client import TIMEOUT_SECONDS
from errors import BenchmarkError
from processes import LOOPBACK, served_in_thread
from proxies import Launcher
from report import Figures
from shapes import KEY_FORMAT, KEY_HEADER

BODY_BYTES = 1_000_000_000
WARM_UP_BYTES = 1000
CHUNK_BYTES = 250_000
READER_BYTES_PER_SECOND = 200_000_000
HEADERS = {KEY_HEADER: KEY_FORMAT % 0}


def measure_transfers(launcher: Launcher) -> Figures:
    return {
        "download, peak growth MB": _peak_growth(launcher, _download) / 1e6,
        "upload, peak growth MB": _peak_growth(launcher, _upload) / 1e6,
    }


def _peak_growth(launcher: Launcher, transfer: Callable[[HTTPConnection, int], int]) -> int:
    with (
        served_in_thread(_Server((LOOPBACK, 0), _Handler)) as upstream_port,
        launcher.start(upstream_port) as proxy,
        closing(HTTPConnection(LOOPBACK, proxy.port, timeout=TIMEOUT_SECONDS)) as connection,
    ):
        transfer(connection, WARM_UP_BYTES)
        proxy.usage.reset_peak()
        before = proxy.usage.resident_bytes()
        if (arrived := transfer(connection, BODY_BYTES)) != BODY_BYTES:
            raise BenchmarkError(f"{arrived} of {BODY_BYTES} bytes arrived")
        return proxy.usage.peak_resident_bytes() - before


def _download(connection: HTTPConnection, size: int) -> int:
    connection.request("GET", f"/{size}", headers=HEADERS)
    return _read_slowly(_ok_response(connection).read, size)


def _upload(connection: HTTPConnection, size: int) -> int:
    connection.request("POST", "/", _chunks(size), {**HEADERS, "Content-Length": str(size)})
    return int(_ok_response(connection).read())


def _ok_response(connection: HTTPConnection) -> HTTPResponse:
    try:
        response = connection.getresponse()
    except HTTPException as error:
        raise BenchmarkError(repr(error)) from error
    if response.status != 200:
        raise BenchmarkError(f"expected status 200, got {response.status}")
    return response


def _chunks(size: int) -> Iterator[bytes]:
    chunk = bytes(CHUNK_BYTES)
    return (chunk[: size - sent] for sent in range(0, size, CHUNK_BYTES))


def _read_slowly(read: Callable[[int], bytes], size: int) -> int:
    arrived = 0
    while arrived < size and (chunk := read(min(CHUNK_BYTES, size - arrived))):
        arrived += len(chunk)
        time.sleep(len(chunk) / READER_BYTES_PER_SECOND)
    return arrived


class _Handler(BaseHTTPRequestHandler):
    """GET /N sends N bytes. POST reads slowly, and answers with the number of bytes that arrived."""

    protocol_version = "HTTP/1.1"

    def do_GET(self) -> None:
        size = int(self.path.removeprefix("/"))
        self._send_head(size)
        self.wfile.writelines(_chunks(size))

    def do_POST(self) -> None:
        body = str(_read_slowly(self.rfile.read, int(self.headers["Content-Length"]))).encode()
        self._send_head(len(body))
        self.wfile.write(body)

    def _send_head(self, length: int) -> None:
        self.send_response_only(200)
        self.send_header("Content-Length", str(length))
        self.end_headers()


class _Server(ThreadingHTTPServer):
    def handle_error(self, request: object, client_address: object) -> None:
        """Health checks and a stopped proxy reset connections. A failure that matters shows in the byte count."""
