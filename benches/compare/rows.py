"""What is compared, and between whom."""

from collections.abc import Callable
from dataclasses import dataclass

from client import CONNECTIONS
from credentials import TOKEN_USERS
from load import STREAMS_PER_CONNECTION, H2load, Wrk
from memory import BYTES_PER_CONNECTION, BYTES_PER_KEY, measure_idle_connections, measure_keys
from proofs import refuses_strangers
from proxies import Contender, Launcher, Settings
from report import Figures
from shapes import BROWSER, WITH_KEY, WITH_RS256, Shape
from speed import CPU_PER_REQUEST, Speed
from templating import Feature
from transfer import measure_transfers

TIDEGATE = Contender("Tidegate", "tidegate")
NGINX = Contender("nginx", "nginx")
HAPROXY = Contender("HAProxy", "haproxy")
TRAEFIK = Contender("Traefik", "traefik")
TRAEFIK_REDIS = Contender("Traefik, Redis", "traefik", (Feature.STORE,))
EVERYONE = (TIDEGATE, NGINX, HAPROXY, TRAEFIK)

REQUIRES_TOKEN = refuses_strangers(WITH_RS256, over_tls=True)

HTTP2_LOAD = (
    f"HTTP/2 with prior knowledge, {CONNECTIONS} connections of {STREAMS_PER_CONNECTION} streams. "
    "One key, since h2load cannot vary a header."
)


@dataclass(frozen=True)
class Row:
    description: str
    method: Speed | Callable[[Launcher], Figures]
    """Speed is measured in rounds, anything else once."""
    features: tuple[Feature, ...] = (Feature.UNREACHED_LIMIT,)
    contenders: tuple[Contender, ...] = EVERYONE
    references: tuple[Contender, ...] = (NGINX, HAPROXY)
    cost: str = CPU_PER_REQUEST
    """The figure that is compared with the references'."""


PEER_ROWS = {
    "whole-job": Row(
        f"TLS, a required RS256 token from one of {TOKEN_USERS} users, a limit on its subject, a breaker, metrics and "
        "an access log. Tidegate remembers a token that it has verified, and HAProxy verifies it each time.",
        Speed(Wrk(keys=TOKEN_USERS, shape=WITH_RS256, scheme="https")),
        features=(Feature.UNREACHED_LIMIT, Feature.TLS, Feature.REQUIRED_TOKEN, Feature.ACCESS_LOG),
        contenders=(
            Contender("Tidegate", "tidegate", settings=Settings(key="consumer"), proof=REQUIRES_TOKEN),
            Contender("HAProxy", "haproxy", proof=REQUIRES_TOKEN),
        ),
        references=(HAPROXY,),
    ),
    "guarded": Row(
        "A limit by key that is never reached, a breaker and metrics; 10,000 keys, 1 kB answers.",
        Speed(Wrk()),
        contenders=(*EVERYONE, Contender("Traefik, experimental fastProxy", "traefik", (Feature.FAST_PROXY,))),
        references=(NGINX,),
    ),
    "browser": Row(
        "Guarded, with a browser's request: 20 headers, and 2 kB of cookies.",
        Speed(Wrk(shape=BROWSER)),
        contenders=(TIDEGATE, NGINX, HAPROXY),
    ),
    "fixed-rate": Row(
        "Guarded, on one key, at 20,000 requests a second: 200 connections each send every 10 ms. A connection waits "
        "for its answer, so one slower than that holds requests back (coordinated omission); the waits that those "
        "would have had are added to the percentiles. A stall of the load generator itself is not made up for.",
        Speed(H2load(rate=20_000)),
        contenders=(TIDEGATE, NGINX, HAPROXY),
    ),
    "refused": Row(
        "Each of 10,000 keys is over its limit, and is answered 429.",
        Speed(Wrk(status=429)),
        features=(Feature.ONE_REQUEST_LIMIT,),
        references=(NGINX,),
    ),
    "h2-guarded": Row(
        f"Guarded. {HTTP2_LOAD}",
        Speed(H2load()),
        features=(Feature.UNREACHED_LIMIT, Feature.HTTP2),
    ),
    "h2-both": Row(
        f"Guarded, with HTTP/2 to the upstream too. {HTTP2_LOAD}",
        Speed(H2load()),
        features=(Feature.UNREACHED_LIMIT, Feature.HTTP2, Feature.HTTP2_UPSTREAM),
        contenders=(TIDEGATE, HAPROXY),
        references=(HAPROXY,),
    ),
    "h2-refused": Row(
        f"Refused. {HTTP2_LOAD}",
        Speed(H2load(status=429)),
        features=(Feature.ONE_REQUEST_LIMIT, Feature.HTTP2),
    ),
    "tls": Row(
        "Guarded, on kept-alive HTTP/1.1 over TLS 1.3 with TLS_AES_256_GCM_SHA384 and an ECDSA P-256 certificate.",
        Speed(Wrk(scheme="https")),
        features=(Feature.UNREACHED_LIMIT, Feature.TLS),
    ),
    "large": Row(
        "Guarded, with 1 MB answers.",
        Speed(Wrk(shape=Shape("/large"))),
        features=(Feature.UNREACHED_LIMIT, Feature.BIG_BODIES),
    ),
    "large-tls": Row(
        "Guarded, with 1 MB answers over TLS, which cannot be spliced.",
        Speed(Wrk(shape=Shape("/large"), scheme="https")),
        features=(Feature.UNREACHED_LIMIT, Feature.BIG_BODIES, Feature.TLS),
        contenders=(TIDEGATE, NGINX, HAPROXY),
    ),
    "large-h2": Row(
        f"Guarded, with 1 MB answers. {HTTP2_LOAD}",
        Speed(H2load(path="/large", batch=2048)),
        features=(Feature.UNREACHED_LIMIT, Feature.BIG_BODIES, Feature.HTTP2),
        contenders=(TIDEGATE, NGINX, HAPROXY),
    ),
    "new-connection": Row(
        "Guarded, with a new client connection for each request.",
        Speed(Wrk(shape=Shape(headers=(WITH_KEY, "Connection: close")))),
    ),
    "handshake": Row(
        "Guarded, with a new TLS connection for each request.",
        Speed(Wrk(shape=Shape(headers=(WITH_KEY, "Connection: close")), scheme="https")),
        features=(Feature.UNREACHED_LIMIT, Feature.TLS),
        contenders=(TIDEGATE, NGINX, HAPROXY),
    ),
    "redis": Row(
        "Guarded, with an exact limit in Redis. Redis's own CPU time is not counted.",
        Speed(Wrk()),
        contenders=(
            Contender("Tidegate, Redis", "tidegate", (Feature.STORE,)),
            TIDEGATE,
            TRAEFIK_REDIS,
            Contender("Traefik, Redis, experimental fastProxy", "traefik", (Feature.STORE, Feature.FAST_PROXY)),
        ),
        references=(TRAEFIK_REDIS, TIDEGATE),
    ),
    "prefetch": Row(
        "Guarded, on one hot key: tokens leased from Redis, beside a local limit.",
        Speed(Wrk(keys=1)),
        contenders=(Contender("Tidegate, prefetch", "tidegate", (Feature.STORE, Feature.PREFETCH)), TIDEGATE),
        references=(TIDEGATE,),
    ),
    "adaptive": Row(
        "Guarded, with and without `concurrency: adaptive`.",
        Speed(Wrk()),
        contenders=(Contender("Tidegate, adaptive", "tidegate", (Feature.ADAPTIVE,)), TIDEGATE),
        references=(TIDEGATE,),
    ),
}

MEMORY_ROWS = {
    "key-memory": Row(
        "Growth of resident memory after distinct 32-byte keys, under a limit too slow to forget any.",
        measure_keys,
        features=(Feature.SLOW_LIMIT,),
        contenders=(
            Contender("Tidegate, token_bucket", "tidegate"),
            Contender("Tidegate, fixed_window", "tidegate", settings=Settings(algorithm="fixed_window")),
            NGINX,
            HAPROXY,
        ),
        cost=BYTES_PER_KEY,
    ),
    "idle-memory": Row(
        "Growth of resident memory with idle connections that each made one request. "
        "nginx allocates its connection slots as it starts, so they count under MB before.",
        measure_idle_connections,
        cost=BYTES_PER_CONNECTION,
    ),
    "transfer": Row(
        "Peak growth of resident memory while 1 GB goes to a reader that takes at most 200 MB/s.",
        measure_transfers,
        references=(),
    ),
}
