"""The requests that are sent, and where each carries its caller's key."""

import hmac
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from ipaddress import IPv4Address

from credentials import base64url, rs256_token, unsigned_token
from processes import LOOPBACK

KEY_HEADER = "X-Api-Key"
KEY_FORMAT = "%032d"
WITH_KEY = f"{KEY_HEADER}: $key"
JWT_SECRET = "a secret that signs only the benchmark's tokens"
MODEL_KEY = "sk-a-key-that-only-the-benchmark-uses"


@dataclass(frozen=True)
class Shape:
    """The names in _VALUES, such as $key, stand for the caller's. With a body it is a POST."""

    path: str = "/small"
    headers: tuple[str, ...] = (WITH_KEY,)
    body: str = ""

    def request(self, caller: int) -> bytes:
        text = self._head + "\r\n" + self.body
        for name, value_of in _VALUES.items():
            if name in text:
                text = text.replace(name, value_of(caller))
        head, _, body = text.partition("\r\n\r\n")
        return (f"{head}\r\nContent-Length: {len(body)}\r\n\r\n{body}" if body else text).encode()

    @cached_property
    def _head(self) -> str:
        first = f"{'POST' if self.body else 'GET'} {self.path} HTTP/1.1"
        return "".join(f"{line}\r\n" for line in (first, f"Host: {LOOPBACK}", *self.headers))


def _token(caller: int) -> str:
    signed = unsigned_token("HS256", {"sub": KEY_FORMAT % caller, "exp": 2**32})
    return f"{signed}.{base64url(hmac.digest(JWT_SECRET.encode(), signed.encode(), 'sha256'))}"


_VALUES: dict[str, Callable[[int], str]] = {
    "$number": str,
    "$key": lambda caller: KEY_FORMAT % caller,
    "$address": lambda caller: str(IPv4Address("10.0.0.0") + caller),
    "$token": _token,
    "$rs256": rs256_token,
    "$spread": lambda caller: KEY_FORMAT % (caller * 97),
}
PLAIN = Shape()
WITH_RS256 = Shape(headers=("Authorization: Bearer $rs256",))
KEY_AMONG_MANY = Shape(headers=(f"{KEY_HEADER}: $spread",))
EACH_ROUTE = Shape("/service-$number/items")
BROWSER = Shape(
    "/small?page=2&sort=price",
    (
        WITH_KEY,
        "User-Agent: Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0 Safari/537.36",
        "Accept: text/html,application/xhtml+xml,application/xml;q=0.9,image/avif,image/webp,*/*;q=0.8",
        "Accept-Encoding: gzip, deflate, br, zstd",
        "Accept-Language: en-GB,en;q=0.9",
        "Referer: https://shop.example.com/products?page=1&sort=price",
        "Connection: keep-alive",
        "Cache-Control: max-age=0",
        "Priority: u=0, i",
        "Upgrade-Insecure-Requests: 1",
        "DNT: 1",
        *(f"Sec-Fetch-{line}" for line in ("Dest: document", "Mode: navigate", "Site: same-origin", "User: ?1")),
        *(f"Sec-CH-UA{line}" for line in (': "Chromium";v="140"', "-Mobile: ?0", '-Platform: "Linux"')),
        "Cookie: " + "; ".join(f"cookie{number}=$key$key$key" for number in range(19)),
    ),
)
"""20 headers with Host, and 2 kB of cookies."""
JSON_POST = Shape(headers=(WITH_KEY, "Content-Type: application/json"), body='{"item": 7, "count": 2, "user": "$key"}')
