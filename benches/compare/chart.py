"""Draws requests per CPU second beside the peers, from the file that `python3 benches/compare --json` wrote."""

import argparse
import json
import math
from collections.abc import Iterator, Mapping
from pathlib import Path

from drawing import document, text
from report import Figures
from rows import EVERYONE, TIDEGATE
from speed import CPU_PER_REQUEST

TITLE = "Requests per CPU second (longer is better; each panel has its own scale)"
PANELS = {
    "whole-job": "The whole job",
    "guarded": "Guarded",
    "refused": "Refused",
    "h2-guarded": "Guarded, HTTP/2",
    "tls": "Guarded, TLS",
    "handshake": "A TLS connection for each request",
    "new-connection": "A connection for each request",
    "large": "1 MB answers",
}
COLUMNS, MARGIN, TOP, PANEL_WIDTH, PANEL_HEIGHT, LABEL, LONGEST, LINE = 2, 24, 60, 406, 116, 68, 260, 20
STYLE = "\n.own { fill: #0b62a4 }\n.peer { fill: #b4bcc6 }\n"


def svg(panels: Mapping[str, Mapping[str, Figures]]) -> str:
    parts = [text(MARGIN, 24, TITLE, "strong")]
    for index, (title, results) in enumerate(panels.items()):
        parts += _panel(title, results, MARGIN + index % COLUMNS * PANEL_WIDTH, TOP + index // COLUMNS * PANEL_HEIGHT)
    height = TOP + math.ceil(len(panels) / COLUMNS) * PANEL_HEIGHT - LINE
    return document(TITLE, 2 * MARGIN + COLUMNS * PANEL_WIDTH, height, STYLE, parts)


def _panel(title: str, results: Mapping[str, Figures], left: int, top: int) -> Iterator[str]:
    yield text(left, top, title, "strong")
    rates = {each.label: 1e6 / results[each.label][CPU_PER_REQUEST] for each in EVERYONE if each.label in results}
    for line, (label, rate) in enumerate(rates.items(), 1):
        y, length = top + line * LINE, LONGEST * rate / max(rates.values())
        style = "own" if label == TIDEGATE.label else "peer"
        yield text(left, y, label, "")
        yield f'<rect x="{left + LABEL}" y="{y - 12}" width="{length:.1f}" height="15" class="{style}"/>'
        yield text(left + LABEL + length + 6, y, f"{float(f'{rate:.3g}'):,.0f}", "small")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figures", type=Path, metavar="JSON")
    parser.add_argument("chart", type=Path, metavar="SVG")
    arguments = parser.parse_args()
    try:
        run = json.loads(arguments.figures.read_bytes())
    except (OSError, ValueError) as error:
        parser.error(f"{arguments.figures}: {error}")
    if not (found := {title: run[name]["results"] for name, title in PANELS.items() if name in run}):
        parser.error(f"{arguments.figures} has none of the rows {', '.join(PANELS)}")
    arguments.chart.write_text(svg(found))
