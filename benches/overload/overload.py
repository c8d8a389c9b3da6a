"""Puts a service through trouble behind Tidegate and its peers, and prints Markdown tables.

The peers are tuned, and Tidegate has `concurrency: adaptive`. The proxy has core 0, and the clients and the service
share core 1. A round of all three suites takes about nine minutes.
"""

import argparse
import gc
import os
import signal
import sys
from pathlib import Path

import applications
import incidents
import surges
from contenders import Options
from errors import BenchmarkError
from processes import LOAD_CORE, REPOSITORY

SUITES = ("surges", "incidents", "applications")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python3 benches/overload", description=__doc__)
    add = parser.add_argument
    add("--suites", nargs="+", choices=SUITES, default=SUITES, help="default: all")
    add("--incidents", nargs="+", choices=incidents.INCIDENTS, default=list(incidents.INCIDENTS), help="default: all")
    add("--rounds", type=int, choices=range(1, 100), default=3, metavar="N", help="default: %(default)s")
    add("--peers", nargs="+", choices=surges.LABELS, default=list(surges.LABELS), help="default: all")
    add("--binary", type=Path, default=REPOSITORY / "target/release/tidegate", metavar="PATH", help="Tidegate's")
    add("--plot", type=Path, metavar="FILE", help="also draw the surges' good answers over time, as SVG")
    return parser.parse_args()


def compare(arguments: argparse.Namespace) -> None:
    if not arguments.binary.is_file():
        raise BenchmarkError(f"{arguments.binary} does not exist: run `cargo build --release`, or pass --binary")
    options = Options(arguments.binary, arguments.rounds, arguments.peers)
    os.sched_setaffinity(0, {LOAD_CORE})
    # A collection within a round would hold up the requests.
    gc.disable()
    if "surges" in arguments.suites:
        print(surges.compare(options, arguments.plot))
    if "incidents" in arguments.suites:
        print(incidents.compare(options, arguments.incidents))
    if "applications" in arguments.suites:
        print(applications.compare(options))


if __name__ == "__main__":
    # Unwinding is what stops the servers.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        compare(parse_arguments())
    except (BenchmarkError, OSError) as error:
        sys.exit("\n".join([f"error: {error}", *getattr(error, "__notes__", ())]))
