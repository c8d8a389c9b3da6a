"""Measures what many saved counters cost: a take-over, a save of all of them, a stop and a start."""

import os
import signal
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

from client import Connection
from errors import BenchmarkError
from processes import wait_until
from proxies import Launcher, Proxy
from report import Figures
from shapes import Shape

FILL = Shape("/fill")
QUIET_SECONDS = 5
PROBE_PAUSE_SECONDS = 0.001
_probe_keys = count(10**12)


def measure_restarts(keys: int, launcher: Launcher) -> Figures:
    state = launcher.directory / "state"
    with launcher.start() as proxy:
        with Connection(proxy.port) as connection:
            connection.pipeline(range(keys), FILL)
        time.sleep(QUIET_SECONDS)
        figures = _probe("at rest", proxy, lambda: time.sleep(QUIET_SECONDS))
        old_pid, old_files = _pid(proxy), set(state.glob("quotas/*"))
        os.kill(old_pid, signal.SIGUSR2)
        figures |= _probe("take-over", proxy, lambda: wait_until("it is replaced", lambda: _pid(proxy) != old_pid))
        # The new process saves every counter, and then deletes the old files.
        figures |= _probe(
            "save", proxy, lambda: wait_until("it has saved", lambda: not any(map(Path.exists, old_files)))
        )
        figures["disk MB"] = sum(file.stat().st_size for file in state.glob("quotas/*")) / 1e6
        kept, signalled = _keys(proxy), time.monotonic()
        os.kill(_pid(proxy), signal.SIGTERM)
        wait_until("it has stopped", lambda: not (state / "take-over.sock").exists())
        figures["stop s"] = time.monotonic() - signalled
    started = time.monotonic()
    with launcher.start() as proxy:
        figures["start s"] = time.monotonic() - started
        if not keys < kept == _keys(proxy):
            raise BenchmarkError(f"of {keys} keys, {kept} were taken over and {_keys(proxy)} were restored")
    return figures


def _probe(name: str, proxy: Proxy, wait: Callable[[], None]) -> Figures:
    """Sends requests with new keys for as long as `wait` runs."""
    started, slowest = time.monotonic(), 0.0
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(wait)
        while not waiting.done():
            sent = time.monotonic()
            with Connection(proxy.port) as connection:
                connection.send(next(_probe_keys), FILL)
                connection.receive_ok()
            slowest = max(slowest, time.monotonic() - sent)
            time.sleep(PROBE_PAUSE_SECONDS)
        waiting.result()
    return {f"{name} s": time.monotonic() - started, f"slowest ms, {name}": 1000 * slowest}


def _pid(proxy: Proxy) -> int:
    return int(proxy.admin.status()["pid"])


def _keys(proxy: Proxy) -> int:
    return int(proxy.admin.status()["rate_limits"]["per-key"]["keys"])
