"""Checks replay, tune and forecast on public traces, and measures replay's speed. Exits with 1 if a check fails.

`trace FILE` takes CSV with a time in its first column. `series FILE` takes CSV of time and value.
"""

import argparse
import tempfile
from pathlib import Path

import replay_speed
import series_checks
import trace_checks
from program import Tidegate

REPOSITORY = Path(__file__).resolve().parents[2]


def main() -> int:
    parser = argparse.ArgumentParser(prog="python3 benches/analysis", description=__doc__)
    parser.add_argument("--binary", type=Path, default=REPOSITORY / "target/release/tidegate")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("trace", help="replay beside naive models, and tune").add_argument("file", type=Path)
    series = commands.add_parser("series", help="day-ahead forecast errors")
    series.add_argument("file", type=Path)
    series.add_argument("--at-most", type=float, required=True, help="the mean absolute error to stay within")
    speed = commands.add_parser("speed", help="lines a second and peak memory, on generated logs")
    speed.add_argument("--lines", type=int, default=2_000_000)
    speed.add_argument("--at-least", type=float, default=1e6, help="the lines a second to reach")
    speed.add_argument("--keep", type=Path, help="a folder in which to keep the logs between runs")
    arguments = parser.parse_args()
    if not arguments.binary.is_file():
        parser.error(f"{arguments.binary} is missing; run `cargo build --release`")

    with tempfile.TemporaryDirectory() as folder:
        tidegate = Tidegate(arguments.binary.resolve(), Path(folder))
        if arguments.command == "trace":
            passed = trace_checks.run(tidegate, arguments.file.resolve())
        elif arguments.command == "series":
            passed = series_checks.run(tidegate, arguments.file.resolve(), arguments.at_most)
        else:
            logs = (arguments.keep or Path(folder)).resolve()
            passed = replay_speed.run(tidegate, arguments.lines, logs, arguments.at_least)
    return 0 if passed else 1
