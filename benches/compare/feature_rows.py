"""The rows that measure Tidegate alone: what each feature adds to "guarded", and how long operations take."""

from functools import partial

from backlog import measure_queue
from load import Wrk
from memory import fill_table
from operations import REPEATS, measure_operations, measure_revocation
from proofs import (
    Proof,
    answers_with,
    falls_back_to,
    logged_every_request,
    refuses_strangers,
    sent_a_twentieth_to_the_second_side,
    tells_callers_apart,
    traced_one_in_a_hundred,
)
from proxies import Contender, Settings
from restarts import measure_restarts
from rows import Row
from shapes import EACH_ROUTE, JSON_POST, KEY_AMONG_MANY, Shape
from speed import Speed
from templating import Feature

USUAL = Settings()
MANY_ROUTES = Settings(routes=10_000)
TWO_WORKERS = Settings(workers=2)
HOT_KEY = Wrk(keys=1)
JSON_GET = Shape("/json")
FORM_POST = Shape(headers=("Content-Type: application/x-www-form-urlencoded",), body="item=7&count=2&user=$key")


def tidegate(
    label: str, *features: Feature, settings: Settings = USUAL, load: Wrk | None = None, proof: Proof | None = None
) -> Contender:
    return Contender(label, "tidegate", features, settings, load, proof)


def keyed_by(key: str, shape: Shape, *features: Feature, label: str = "") -> Contender:
    settings, load = Settings(key=key), Wrk(shape=shape)
    label = label or key.partition(":")[0]
    return tidegate(label, *features, settings=settings, load=load, proof=tells_callers_apart(shape))


GUARDED = tidegate("guarded")
ONE_KEY = tidegate("1 key", Feature.UNREACHED_LIMIT, load=HOT_KEY)


def beside_guarded(description: str, *contenders: Contender) -> Row:
    return Row(description, Speed(Wrk()), contenders=(GUARDED, *contenders), references=(GUARDED,))


def queue_row(backlog: int) -> Row:
    return Row(
        f"Small JSON writes with `Prefer: respond-async` while the upstream is down, up to a backlog of {backlog:,}; "
        "then `kill -9`, the time until the gateway is ready again, and delivery once the upstream is back.",
        partial(measure_queue, backlog),
        contenders=(tidegate("Tidegate", Feature.QUEUE),),
        references=(),
    )


FEATURE_ROWS = {
    "algorithms": beside_guarded(
        "Each algorithm; guarded has a token bucket.",
        *(
            tidegate(name, settings=Settings(algorithm=name))
            for name in ("leaky_bucket", "fixed_window", "sliding_window")
        ),
    ),
    "keys": beside_guarded(
        "10,000 callers, told apart by each kind of key; guarded uses a header. Addresses come in `X-Forwarded-For` "
        "from a trusted proxy. Tokens are HS256, and each is seen many times. `json` and `form` are POSTs.",
        keyed_by("ip", Shape(headers=("X-Forwarded-For: $address",)), Feature.TRUSTED_PROXY),
        keyed_by("query:user", Shape("/small?page=2&user=$key", ())),
        keyed_by("cookie:user", Shape(headers=("Cookie: theme=dark; user=$key",))),
        keyed_by("param:user", Shape("/users/$key", ()), Feature.PATH_PARAMETER),
        keyed_by("jwt:sub", Shape(headers=("Authorization: Bearer $token",)), Feature.JWT),
        keyed_by(USUAL.key, JSON_POST, label="header, on a POST"),
        keyed_by("json:user", JSON_POST),
        keyed_by("form:user", FORM_POST),
    ),
    "api-keys": beside_guarded(
        "A required API key from a file of a million, with the limit on its consumer; 10,000 of them call.",
        tidegate(
            "API keys",
            Feature.API_KEYS,
            settings=Settings(key="consumer"),
            load=Wrk(shape=KEY_AMONG_MANY),
            proof=refuses_strangers(KEY_AMONG_MANY),
        ),
    ),
    "stores": beside_guarded(
        "Limits in a store, whose own CPU time is not counted. The cluster has three nodes; Consul is one agent in "
        "development mode, which writes nothing to disk.",
        tidegate("Redis Cluster", Feature.STORE, Feature.REDIS_CLUSTER),
        tidegate("Consul", Feature.STORE, Feature.CONSUL),
        tidegate("Consul, one key", Feature.STORE, Feature.CONSUL, load=HOT_KEY),
        tidegate("Consul, one key, prefetch", Feature.STORE, Feature.CONSUL, Feature.PREFETCH, load=HOT_KEY),
    ),
    "extras": beside_guarded(
        "The access log goes to a file. A fallback that serves calls no upstream. `stale` keeps a copy for each of "
        "the 10,000 callers. With a part, each request makes two calls and joins two 1 kB objects.",
        tidegate("access log", Feature.ACCESS_LOG, proof=logged_every_request),
        tidegate("a header edit", Feature.EDITS),
        tidegate("respond fallback, unused", Feature.RESPOND, proof=falls_back_to("respond")),
        tidegate("respond fallback, serving", Feature.RESPOND, Feature.DEGRADED, proof=answers_with("unknown user")),
        tidegate("keeping stale copies", Feature.STALE, proof=falls_back_to("stale")),
        tidegate("one part", Feature.PARTS, load=Wrk(shape=JSON_GET), proof=answers_with('"extra":', JSON_GET)),
    ),
    "tracing": beside_guarded(
        "One request in a hundred is traced. The spans go to the upstream, which discards them.",
        tidegate("tracing at 1%", Feature.TRACING, proof=traced_one_in_a_hundred),
    ),
    "split": beside_guarded(
        "5% of the 10,000 callers go to a second upstream, which has its own breaker. The canary's errors are "
        "being compared; it is too young for its latency to be.",
        tidegate("a split", Feature.SIDES, Feature.SPLIT, proof=sent_a_twentieth_to_the_second_side),
        tidegate("a canary", Feature.SIDES, Feature.CANARY, proof=sent_a_twentieth_to_the_second_side),
    ),
    "routes": beside_guarded(
        "10,000 routes; guarded has one.",
        tidegate("traffic to one", settings=MANY_ROUTES, load=Wrk(shape=Shape("/service-5000/items"))),
        tidegate("traffic to all in turn", settings=MANY_ROUTES, load=Wrk(shape=EACH_ROUTE)),
    ),
    "connections": beside_guarded(
        "Busy client connections; guarded has 64. The 10,000 have a concurrency limit of 6,000, to stay within "
        "20,000 open files. Their rounds last at least 3 s, and the cost includes opening them.",
        tidegate("1 connection", load=Wrk(connections=1)),
        tidegate("10,000 connections", Feature.BULKHEAD, load=Wrk(connections=10_000, least_seconds=3)),
    ),
    "workers": beside_guarded(
        "Two workers have both cores, and so share one with the load: compare their two lines with each other.",
        tidegate("two workers, 10,000 keys", settings=TWO_WORKERS),
        tidegate("two workers, one hot key", settings=TWO_WORKERS, load=HOT_KEY),
        tidegate("two workers, one adaptive upstream", Feature.ADAPTIVE, settings=TWO_WORKERS),
    ),
}

OPERATION_ROWS = {
    "admin": Row(
        f"Medians of {REPEATS} calls, after traffic has touched every route. Each reload changes a breaker.",
        measure_operations,
        contenders=(tidegate("1 route"), tidegate("10,000 routes", settings=MANY_ROUTES)),
        references=(),
    ),
    "revocation": Row(
        f"From saving a file of a million API keys until the removed key is refused, {REPEATS} times.",
        measure_revocation,
        contenders=(tidegate("a million keys", Feature.API_KEYS, settings=Settings(key="consumer")),),
        references=(),
    ),
}

SLOW_ROWS = {
    "queue": queue_row(1_000_000),
    "saved-quotas": Row(
        "A take-over, a save of every counter, a stop and a start, with 10 million keys under an hourly limit. "
        "Meanwhile a request with a new key is sent every millisecond.",
        partial(measure_restarts, 10_000_000),
        features=(Feature.FILL_ROUTE, Feature.SLOW_LIMIT),
        contenders=(tidegate("10 million keys", settings=TWO_WORKERS),),
        references=(),
    ),
    "many-keys": Row(
        "Guarded. The 10 million are under a limit too slow to forget any, and each round draws afresh from them all.",
        Speed(Wrk(), prepare=fill_table),
        features=(Feature.FILL_ROUTE,),
        contenders=(ONE_KEY, tidegate("10 million keys", Feature.SLOW_LIMIT, load=Wrk(keys=10_000_000))),
        references=(ONE_KEY,),
    ),
}
