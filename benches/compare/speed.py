"""Measures the CPU time that a proxy spends on a request."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass

from client import send_each_key_once
from errors import BenchmarkError
from load import PERCENTILES, Load
from memory import NGINX_KEY_LIFETIME_SECONDS
from proxies import Launcher, Proxy
from report import Figures

CPU_PER_REQUEST = "CPU µs/request"
WARM_UP_SECONDS = 1


@dataclass(frozen=True)
class Speed:
    load: Load
    """For the contenders that have none of their own."""
    prepare: Callable[[Proxy, Load], Figures] = lambda _proxy, _load: {}
    upstream: Callable[[], AbstractContextManager[int | None]] = nullcontext
    """Runs a server in place of nginx, and yields its port."""

    @contextmanager
    def rounds(self, launcher: Launcher, seconds: int) -> Iterator[Callable[[], Figures]]:
        """Keeps the proxy running, and yields the function that measures one round."""
        load = launcher.contender.load or self.load
        with self.upstream() as upstream_port, ExitStack() as stack:

            def start() -> tuple[Proxy, Figures, float]:
                proxy, started = stack.enter_context(launcher.start(upstream_port)), time.monotonic()
                prepared = self.prepare(proxy, load)
                if load.status == 429 and load.keys > 1:
                    # Uses up the one request that each key is allowed. For a lone key, the warm-up does that.
                    send_each_key_once(proxy.port, range(load.keys))
                load.run(proxy.port, WARM_UP_SECONDS, launcher.directory, warm_up=True)
                return proxy, prepared, started

            proxy, prepared, started = start()

            def take_turn() -> Figures:
                nonlocal proxy, prepared, started
                # After a minute, nginx would admit each key again. Tidegate's counters would survive a restart.
                forgets_keys = load.status == 429 and launcher.contender.program != "tidegate"
                if forgets_keys and time.monotonic() + seconds + 1 > started + NGINX_KEY_LIFETIME_SECONDS:
                    stack.close()
                    proxy, prepared, started = start()
                try:
                    return _measure(proxy, load, seconds, launcher) | prepared
                except BenchmarkError as error:
                    error.add_note(f"in the turn of {launcher.contender.label}")
                    raise

            yield take_turn
            if launcher.contender.proof:
                launcher.contender.proof(proxy)


def _measure(proxy: Proxy, load: Load, seconds: int, launcher: Launcher) -> Figures:
    calls_before = proxy.store.script_calls()
    user_before, kernel_before = proxy.usage.cpu_seconds()
    outcome = load.run(proxy.port, seconds, launcher.directory, warm_up=False)
    user_after, kernel_after = proxy.usage.cpu_seconds()

    user = (user_after - user_before) * 1e6 / outcome.requests
    kernel = (kernel_after - kernel_before) * 1e6 / outcome.requests
    figures = {
        CPU_PER_REQUEST: user + kernel,
        "user µs": user,
        "kernel µs": kernel,
        "requests/s": outcome.requests / outcome.seconds,
        **{f"p{each} ms": latency / 1000 for each, latency in zip(PERCENTILES, outcome.microseconds, strict=True)},
    }
    if proxy.store.redis_nodes:
        calls = proxy.store.script_calls()
        if calls == 0:
            raise BenchmarkError("the proxy ran no script in Redis")
        figures["Redis scripts/request"] = (calls - calls_before) / outcome.requests
    return figures
