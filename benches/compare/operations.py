"""Times what an operator does: a check, a reload, a look at the status, an override, a scrape and a revocation."""

import statistics
import time
from collections.abc import Callable

from client import Connection, send_each_key_once
from errors import BenchmarkError
from processes import run
from proxies import Launcher
from report import Figures
from shapes import EACH_ROUTE

REPEATS = 5
SETTLE_SECONDS = 0.5
REVOCATION_PATIENCE_SECONDS = 30


def measure_operations(launcher: Launcher) -> Figures:
    with launcher.start() as proxy:
        send_each_key_once(proxy.port, range(launcher.contender.settings.routes), EACH_ROUTE)
        call, original = proxy.admin.call, proxy.config.read_text()

        def reload(number: int) -> None:
            proxy.config.write_text(original.replace("failure_threshold: 5", f"failure_threshold: {6 + number}"))
            call("POST", "/api/reload")

        check = [launcher.executables["tidegate"], "check", "-c", str(proxy.config)]
        return {
            "check ms": _milliseconds(lambda _: run(check)),
            "status ms": _milliseconds(lambda _: call("GET", "/api/status")),
            "scrape ms": _milliseconds(lambda _: call("GET", "/metrics")),
            "scrape MB": len(call("GET", "/metrics")) / 1e6,
            "override ms": _milliseconds(lambda n: call("PUT", "/api/rate_limits/per-key", {"rate": f"{n + 1}/s"})),
            # The gateway also notices the change by itself, which must be over before the next one.
            "reload ms": _milliseconds(reload, SETTLE_SECONDS),
            "resident MB": proxy.usage.resident_bytes() / 1e6,
        }


def measure_revocation(launcher: Launcher) -> Figures:
    """Each round takes the first key out of the file, and uses that key until it is refused."""
    with launcher.start() as proxy, Connection(proxy.port) as connection:
        file, seconds, slowest_request = launcher.directory / "keys.csv", [], 0.0
        titles, *rows = file.read_text().splitlines(keepends=True)
        for key in range(REPEATS):
            connection.send(key)
            connection.receive_ok()
            file.with_suffix(".new").write_text(titles + "".join(rows[key + 1 :]))
            file.with_suffix(".new").replace(file)
            revoked, status = time.perf_counter(), 200
            while status != 401:
                time.sleep(0.005)
                sent = time.perf_counter()
                if sent > revoked + REVOCATION_PATIENCE_SECONDS:
                    raise BenchmarkError("a revoked key went on working")
                connection.send(key)
                status = connection.receive_status()
                slowest_request = max(slowest_request, time.perf_counter() - sent)
            seconds.append(time.perf_counter() - revoked)
        return {
            "median ms": 1000 * statistics.median(seconds),
            "longest ms": 1000 * max(seconds),
            "slowest request ms": 1000 * slowest_request,
            "resident MB": proxy.usage.resident_bytes() / 1e6,
        }


def _milliseconds(work: Callable[[int], object], pause: float = 0) -> float:
    seconds = []
    for number in range(REPEATS):
        started = time.perf_counter()
        work(number)
        seconds.append(time.perf_counter() - started)
        time.sleep(pause)
    return 1000 * statistics.median(seconds)
