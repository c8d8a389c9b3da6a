"""The rows for caching and compression, beside nginx."""

import gzip
import re
from contextlib import closing
from http.client import HTTPConnection, HTTPResponse

from client import TIMEOUT_SECONDS
from errors import BenchmarkError
from load import Load, Wrk
from processes import LOOPBACK
from proxies import Contender, Proxy, Settings
from report import Figures
from rows import NGINX, Row
from shapes import KEY_HEADER, WITH_KEY, Shape
from speed import Speed
from templating import Feature

AS_A_BROWSER = (WITH_KEY, "Accept-Encoding: gzip, deflate, br, zstd")
PUBLIC = Shape("/public", AS_A_BROWSER)
DOCUMENT = Shape("/document", AS_A_BROWSER)
SKIPPED = re.compile(rb'^tidegate_compression_total\{.*"skipped".*\} [1-9]', re.MULTILINE)


def _get(proxy: Proxy, path: str) -> tuple[HTTPResponse, bytes]:
    with closing(HTTPConnection(LOOPBACK, proxy.port, timeout=TIMEOUT_SECONDS)) as connection:
        connection.request("GET", path, headers={KEY_HEADER: "1", "Accept-Encoding": "gzip"})
        response = connection.getresponse()
        return response, response.read()


def _serves_a_copy(proxy: Proxy) -> None:
    """The upstream gives each of its answers another ID."""
    first, second = (_get(proxy, PUBLIC.path)[0].getheader("X-Answer-Id") for _ in range(2))
    if first is None or first != second:
        raise BenchmarkError("the answers did not come from the cache")


def _compressed_size(proxy: Proxy, _: Load) -> Figures:
    response, body = _get(proxy, DOCUMENT.path)
    if response.getheader("Content-Encoding") != "gzip":
        raise BenchmarkError("the answer was not compressed")
    return {"% of the size": 100 * len(body) / len(gzip.decompress(body))}


def _never_skipped(proxy: Proxy) -> None:
    if SKIPPED.search(proxy.admin.call("GET", "/metrics")):
        raise BenchmarkError("Tidegate was short of CPU, and sent some answers uncompressed")


def _gzip_row(level: int, whose_default: str) -> Row:
    settings = Settings(gzip_level=level)
    nginx = Contender("nginx", "nginx", settings=settings)
    return Row(
        f"Guarded, with 20 kB of JSON compressed by gzip at level {level}, which is {whose_default}'s default.",
        Speed(Wrk(shape=DOCUMENT), prepare=_compressed_size),
        features=(Feature.UNREACHED_LIMIT, Feature.GZIP),
        contenders=(Contender("Tidegate", "tidegate", settings=settings, proof=_never_skipped), nginx),
        references=(nginx,),
    )


CONTENT_ROWS = {
    "cache-hit": Row(
        "Guarded, with a public 1 kB answer from the cache. nginx keeps its cache file open.",
        Speed(Wrk(shape=PUBLIC)),
        features=(Feature.UNREACHED_LIMIT, Feature.CACHE),
        contenders=(
            Contender("Tidegate", "tidegate", proof=_serves_a_copy),
            Contender("nginx", "nginx", proof=_serves_a_copy),
        ),
        references=(NGINX,),
    ),
    "gzip": _gzip_row(4, "Tidegate"),
    "gzip-fastest": _gzip_row(1, "nginx"),
}
