"""The rows for a model's streamed answers under a token limit, beside no limit and beside LiteLLM."""

import re
from contextlib import closing
from http.client import HTTPConnection

from client import TIMEOUT_SECONDS
from errors import BenchmarkError
from load import Chats
from model import CHAT_HEADERS, CHAT_PATH, CHAT_REQUEST, INPUT_TOKENS, OUTPUT_TOKENS, WORD, model_upstream
from processes import LOOPBACK
from proxies import Contender, Proxy
from rows import Row
from speed import Speed
from templating import Feature

CHARGED = re.compile(rb"^tidegate_rate_limit_cost_total\{.*\} (\d+)", re.MULTILINE)


def _passes_the_stream(proxy: Proxy) -> None:
    with closing(HTTPConnection(LOOPBACK, proxy.port, timeout=TIMEOUT_SECONDS)) as connection:
        connection.request("POST", CHAT_PATH, CHAT_REQUEST, CHAT_HEADERS)
        stream = connection.getresponse().read().decode()
    if stream.count(f'"{WORD}"') != OUTPUT_TOKENS or "prompt_tokens" in stream:
        raise BenchmarkError(f"expected {OUTPUT_TOKENS} tokens and no usage, but the stream ends {stream[-500:]!r}")


def _charged_every_stream(proxy: Proxy) -> None:
    _passes_the_stream(proxy)
    streams = sum(proxy.admin.status()["rate_limits"]["per-key"]["decisions"].values())
    charged = sum(map(int, CHARGED.findall(proxy.admin.call("GET", "/metrics"))))
    if charged != streams * (INPUT_TOKENS + OUTPUT_TOKENS):
        raise BenchmarkError(f"{charged} tokens were charged for {streams} streams")


LIMITED = Contender("token limit", "tidegate", (Feature.TOKEN_LIMIT,), proof=_charged_every_stream)
# The limit is in its config, but on no route.
UNLIMITED = Contender("no limit", "tidegate", (Feature.UNREACHED_LIMIT, Feature.NO_LIMIT), proof=_passes_the_stream)
LITELLM = Contender("LiteLLM", "litellm", load=Chats(batch=16, connections=16), proof=_passes_the_stream)


def _stream_row(pace: str, seconds_per_token: float, batch: int) -> Row:
    return Row(
        f"A chat request of 1 kB that does not ask for usage, and a stream of {OUTPUT_TOKENS} tokens {pace}. "
        "LiteLLM checks a key, has no limit, and gets a quarter of the connections.",
        Speed(Chats(batch), upstream=lambda: model_upstream(seconds_per_token)),
        features=(),
        contenders=(LIMITED, UNLIMITED, LITELLM),
        references=(UNLIMITED, LITELLM),
    )


STREAM_ROWS = {
    "streams": _stream_row("that come 2 ms apart", seconds_per_token=0.002, batch=256),
    "streams-at-once": _stream_row("that come all at once, so that reading them weighs most", 0, batch=1024),
}
