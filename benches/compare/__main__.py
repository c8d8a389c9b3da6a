"""Measures Tidegate beside nginx, HAProxy and Traefik, and each feature beside plain Tidegate, as Markdown tables.

The proxy has one worker, on core 0. The load generator, the upstream and the stores share core 1. A row's contenders
take turns in short rounds, and idle in between. Figures are medians of the rounds. "vs X" is X's cost divided by the
contender's in the same round, so above 1 is better. Only figures from one run can be compared.
"""

import argparse
import json
import sys
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from backends import nginx_upstream
from command import add_binary_option, describe, find_tidegate, positive, workspace
from content_rows import CONTENT_ROWS
from errors import BenchmarkError
from feature_rows import FEATURE_ROWS, OPERATION_ROWS, SLOW_ROWS
from processes import find_program
from proxies import PROGRAMS, Launcher
from report import Figures, format_figure, markdown, summarise
from rows import MEMORY_ROWS, PEER_ROWS
from speed import Speed
from stream_rows import STREAM_ROWS

SUPPORTING_PROGRAMS = ("taskset", "nginx", "wrk", "h2load", "redis-server", "redis-cli", "consul", "openssl")
GROUPS = {
    "peers": PEER_ROWS,
    "content": CONTENT_ROWS,
    "memory": MEMORY_ROWS,
    "features": FEATURE_ROWS,
    "operations": OPERATION_ROWS,
    "slow": SLOW_ROWS,
    "models": STREAM_ROWS,
}
ROWS = {name: row for group in GROUPS.values() for name, row in group.items()}


def parse_arguments() -> argparse.Namespace:
    groups = " ".join(f"{name}: {', '.join(rows)}." for name, rows in GROUPS.items())
    parser = argparse.ArgumentParser(prog="python3 benches/compare", description=__doc__, epilog=f"Groups. {groups}")
    add = parser.add_argument
    usual = [name for name in GROUPS if name not in ("slow", "models")]
    add("rows", nargs="*", metavar="ROW", default=usual, help="a row or a group; default: all but slow and models")
    add("--rounds", type=positive, default=9, metavar="N", help="of the rows that have rounds; default: %(default)s")
    add("--seconds", type=positive, default=1, metavar="S", help="of each round; default: %(default)s")
    add("--peers", default=",".join(PROGRAMS), metavar="A,B", help="the programs to run; default: %(default)s")
    add("--json", type=Path, metavar="FILE", help="also write the figures here, with those of every round")
    add_binary_option(parser)
    arguments = parser.parse_args()
    arguments.peers = arguments.peers.split(",")
    for kind, given, known in (("row", arguments.rows, [*GROUPS, *ROWS]), ("peer", arguments.peers, [*PROGRAMS])):
        if unknown := [name for name in given if name not in known]:
            parser.error(f"unknown {kind} {unknown[0]!r}: choose from {', '.join(known)}")
    arguments.rows = [row for name in arguments.rows for row in GROUPS.get(name, [name])]
    return arguments


def find_executables(programs: set[str], tidegate: Path) -> dict[str, str]:
    """Looks for everything at once, so that a long run does not fail near its end."""
    names = (*SUPPORTING_PROGRAMS, *sorted(programs))
    return {name: find_tidegate(tidegate) if name == "tidegate" else find_program(name) for name in names}


def measure_row(name: str, launchers: Sequence[Launcher], rounds: int, seconds: int) -> dict[str, list[Figures]]:
    method = ROWS[name].method
    samples: dict[str, list[Figures]] = {launcher.contender.label: [] for launcher in launchers}

    def note(label: str, figures: Figures) -> None:
        samples[label].append(figures)
        heading, value = next(iter(figures.items()))
        print(f"{name}, round {len(samples[label])}, {label}: {format_figure(value)} {heading}", file=sys.stderr)

    if not isinstance(method, Speed):
        for launcher in launchers:
            note(launcher.contender.label, method(launcher))
        return samples
    with ExitStack() as stack:
        turns = [(each.contender.label, stack.enter_context(method.rounds(each, seconds))) for each in launchers]
        for number in range(rounds):
            # Each round starts with another contender, so that drift favours none.
            first = number % len(turns)
            for label, take_turn in (*turns[first:], *turns[:first]):
                note(label, take_turn())
    return samples


def compare(arguments: argparse.Namespace, directory: Path) -> None:
    entrants = {
        name: [contender for contender in ROWS[name].contenders if contender.program in arguments.peers]
        for name in arguments.rows
    }
    programs = {contender.program for contenders in entrants.values() for contender in contenders}
    executables = find_executables(programs, arguments.binary)
    document, failed = {}, []
    with nginx_upstream(directory) as upstream_port:
        for name, contenders in entrants.items():
            if not contenders:
                print(f"{name}: left out, since --peers names none of its contenders", file=sys.stderr)
                continue
            row = ROWS[name]
            launchers = [
                Launcher(each, row.features, executables, Path(tempfile.mkdtemp(dir=directory)), upstream_port)
                for each in contenders
            ]
            try:
                samples = measure_row(name, launchers, arguments.rounds, arguments.seconds)
            except BenchmarkError as error:
                print(f"{name}: {describe(error)}", file=sys.stderr)
                failed.append(name)
                continue
            results = summarise(samples, row.cost, [reference.label for reference in row.references])
            print(markdown(name, row.description, results), flush=True)
            document[name] = {"description": row.description, "results": results, "rounds": samples}
            # Written after each row, so that an interruption does not lose it.
            if arguments.json:
                arguments.json.write_text(json.dumps(document, indent=2, ensure_ascii=False) + "\n", "utf-8")
    if failed:
        raise BenchmarkError(f"these rows failed: {', '.join(failed)}")


if __name__ == "__main__":
    parsed = parse_arguments()
    with workspace() as temporary:
        compare(parsed, temporary)
