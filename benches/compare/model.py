"""A chat request, and an upstream that streams its answer as OpenAI's API does."""

import json
import time
from contextlib import AbstractContextManager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from processes import LOOPBACK, served_in_thread
from shapes import KEY_FORMAT, KEY_HEADER, MODEL_KEY

INPUT_TOKENS = 250
OUTPUT_TOKENS = 100
WORD = " tide"
CHAT_PATH = "/v1/chat/completions"
CHAT_HEADERS = {KEY_HEADER: KEY_FORMAT % 0, "Authorization": f"Bearer {MODEL_KEY}", "Content-Type": "application/json"}
CHAT_REQUEST = json.dumps(
    {"model": "chat", "stream": True, "max_tokens": 500, "messages": [{"role": "user", "content": "Why? " * 200}]}
)


def _chunk(data: str) -> bytes:
    event = f"data: {data}\n\n".encode()
    return b"%x\r\n%s\r\n" % (len(event), event)


def _event(**fields: object) -> bytes:
    common = {"id": f"chatcmpl-{1:029}", "object": "chat.completion.chunk", "created": 1_700_000_000, "model": "chat"}
    return _chunk(json.dumps(common | {"system_fingerprint": "fp_0123456789"} | fields, separators=(",", ":")))


_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
_TOKEN = _event(choices=[{"index": 0, "delta": {"content": WORD}, "logprobs": None, "finish_reason": None}])
_STOP = _event(choices=[{"index": 0, "delta": {}, "logprobs": None, "finish_reason": "stop"}])
_USAGE = _event(
    choices=[],
    usage={
        "prompt_tokens": INPUT_TOKENS,
        "completion_tokens": OUTPUT_TOKENS,
        "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
    },
)
_END = _chunk("[DONE]") + b"0\r\n\r\n"


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


def model_upstream(seconds_per_token: float) -> AbstractContextManager[int]:
    """With no time between tokens, it sends the whole stream in one write. Yields its port."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def handle(self) -> None:
            # A stopped proxy resets its connections.
            with suppress(ConnectionError):
                super().handle()

        def log_message(self, format: str, *args: object) -> None:
            """LiteLLM asks for a list of models, and does well without."""

        def do_POST(self) -> None:
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            usage = _USAGE if request.get("stream_options", {}).get("include_usage") else b""
            parts = [_HEAD, *[_TOKEN] * OUTPUT_TOKENS, _STOP + usage + _END]
            for part in parts if seconds_per_token else [b"".join(parts)]:
                time.sleep(seconds_per_token)
                self.wfile.write(part)

    return served_in_thread(_Server((LOOPBACK, 0), Handler))
