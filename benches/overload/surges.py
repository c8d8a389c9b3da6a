"""A uniform service goes through surges, a brownout and a slowdown. The peers are tuned to its healthy phase."""

import asyncio
import gc
import random
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import plot
from contenders import CONFIGS, Options, proxy
from phases import PHASES, timetable
from proxies import PROGRAMS
from report import Figures, markdown, medians
from service import Service
from traffic import Client, Request, check_punctuality, poisson_times

LABELS = {
    "none": "no gateway",
    "nginx": "nginx, limit_req",
    "haproxy": "HAProxy, maxconn and priority queue",
    "tidegate": "Tidegate, concurrency: adaptive",
}
DEADLINE_SECONDS = 0.25
CRITICAL_PATH, CRITICAL_SHARE = "/critical", 0.1
DESCRIPTION = "Answers with a 200 within 250 ms, in percent of what was offered or of the capacity, whichever is less."


def contender(name: str, options: Options, upstream_port: int) -> AbstractContextManager[int]:
    if name == "none":
        return nullcontext(upstream_port)
    return proxy(name, options, (CONFIGS / PROGRAMS[name].templates[0]).read_text(), upstream_port=upstream_port)


async def run_round(name: str, options: Options, seed: int) -> list[Request]:
    source = random.Random(seed)
    requests = [
        Request(at, CRITICAL_PATH if source.random() < CRITICAL_SHARE else "/normal")
        for phase, start, end in timetable()
        for at in poisson_times(source, phase.rate, start, end)
    ]
    service = Service(PHASES[0].workers, PHASES[0].service_seconds, source.getrandbits(32))
    with contender(name, options, service.port) as port:
        for phase, start, _ in timetable():
            asyncio.get_running_loop().call_later(start, service.become, phase.workers, phase.service_seconds)
        await Client(port, DEADLINE_SECONDS).play(requests)
    check_punctuality(requests)
    return requests


def score(requests: Sequence[Request]) -> Figures:
    def percent(offered: Sequence[Request], capacity: float) -> float:
        # A waiter may be served in the next phase, which must not earn more than full marks.
        return min(100, 100 * sum(each.latency is not None for each in offered) / min(len(offered), capacity))

    figures = {
        phase.name: percent([each for each in requests if start <= each.at < end], phase.capacity * phase.seconds)
        for phase, start, end in timetable()
    }
    critical = [each for each in requests if each.path == CRITICAL_PATH]
    return figures | {"critical served": percent(critical, len(critical))}


def compare(options: Options, plot_file: Path | None) -> str:
    results: dict[str, list[list[Request]]] = {LABELS[name]: [] for name in options.peers}
    for seed in range(options.rounds):
        for name in options.peers:
            gc.collect()
            requests = asyncio.run(run_round(name, options, seed))
            results[LABELS[name]].append(requests)
            figures = ", ".join(f"{heading} {value:.1f}" for heading, value in score(requests).items())
            print(f"round {seed + 1}, {name}: {figures}", file=sys.stderr)
    table = {label: medians([score(requests) for requests in rounds]) for label, rounds in results.items()}
    if plot_file:
        plot_file.write_text(plot.svg(results))
    return markdown("surges", DESCRIPTION, table)
