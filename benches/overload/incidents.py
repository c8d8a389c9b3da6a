"""Incidents in which only a part of the service is sick: a server, an endpoint or a caller."""

import asyncio
import gc
import random
import statistics
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from contenders import CONFIGS, Options, proxy
from processes import LOOPBACK
from report import markdown
from service import Service
from traffic import Client, Request, check_punctuality, poisson_times

HEALTHY_SECONDS = 4
LABELS = {"none": "no protection", "haproxy": "HAProxy, tuned", "tidegate": "Tidegate, adaptive"}
DESCRIPTION = "Good answers during the trouble, in percent of the healthy part's requests or of the capacity if less."
UNPROTECTED = "outlier_detection: false"
ADAPTIVE = "concurrency: {limit: adaptive, fair_by: header:X-Caller}"


@dataclass(frozen=True)
class Flow:
    """Poisson arrivals. Each pair has the value while the service is healthy, and during the trouble."""

    rates: tuple[float, float]
    path: str = "/"
    caller: str = "first"
    costs: tuple[float, float] = (1, 1)
    patience: float | None = None
    seconds: float | None = None
    """How far into the trouble it goes on, if not to the end."""


@dataclass(frozen=True)
class Incident:
    workers: int
    service_seconds: float
    scored: Flow
    other: Flow | None = None
    servers: int = 1
    sicken: Callable[[Service], None] | None = None
    """What becomes of the first server."""
    streams: bool = False
    deadline: float = 0.25
    seconds: int = 10
    has_routes: bool = False
    """Whether the other flow has a route of its own."""
    maxconn: tuple[int, int] = (0, 0)
    """HAProxy's for each server, chosen in hindsight: for all requests, and for the other flow if that has a pool."""


def stalled(*, has_routes: bool, maxconn: tuple[int, int], patience: float | None = None) -> Incident:
    reports = Flow((40, 40), "/reports", costs=(1, 100), patience=patience)
    return Incident(20, 0.02, Flow((300, 300), "/products"), reports, has_routes=has_routes, maxconn=maxconn)


INCIDENTS = {
    "hung-server": Incident(8, 0.02, Flow((450, 450)), servers=3, sicken=lambda s: s.become(0, 0), maxconn=(8, 0)),
    "slow-server": Incident(8, 0.02, Flow((450, 450)), servers=3, sicken=lambda s: s.become(8, 0.3), maxconn=(8, 0)),
    "long-polls": Incident(
        8, 0.005, Flow((20, 20)), Flow((0, 20), "/poll", patience=10, seconds=5), has_routes=True, maxconn=(8, 1000)
    ),
    "stalled-route": stalled(has_routes=True, maxconn=(16, 4)),
    "stalled-endpoint": stalled(has_routes=False, maxconn=(20, 0)),
    "stalled-endpoint-patient": stalled(has_routes=False, maxconn=(20, 0), patience=5),
    "costly-caller": Incident(
        10, 0.01, Flow((300, 300)), Flow((0, 100), caller="other", costs=(1, 40)), maxconn=(8, 3)
    ),
    "streaming": Incident(20, 0.1, Flow((140, 600)), streams=True, deadline=0.6, seconds=8, maxconn=(24, 0)),
}


def schedule(source: random.Random, flow: Flow, trouble_seconds: float) -> list[Request]:
    spans = ((0, HEALTHY_SECONDS), (HEALTHY_SECONDS, HEALTHY_SECONDS + (flow.seconds or trouble_seconds)))
    return [
        Request(at, flow.path, f"X-Caller: {flow.caller}\r\nX-Cost: {cost}\r\n", flow.patience)
        for rate, cost, (start, end) in zip(flow.rates, flow.costs, spans, strict=True)
        if rate > 0
        for at in poisson_times(source, rate, start, end)
    ]


def config(name: str, incident: Incident, ports: Sequence[int]) -> tuple[str, dict[str, str]]:
    """The template and its values."""
    other = incident.other or Flow((0, 0), "/none")
    if name != "haproxy":
        return (CONFIGS / "incident.yaml").read_text(), {
            "servers": ", ".join(f"http://{LOOPBACK}:{port}" for port in ports),
            "protection": ADAPTIVE if name == "tidegate" else UNPROTECTED,
            "other_route": other.path if incident.has_routes else "/none",
        }
    usual, separate = (
        "\n    ".join(f"server at-{port} {LOOPBACK}:{port} maxconn {most}" for port in ports)
        for most in incident.maxconn
    )
    is_other = f"path {other.path}" if other.caller == "first" else f"hdr(x-caller) {other.caller}"
    return (CONFIGS / "incident-haproxy.cfg").read_text(), {
        "servers": usual,
        "other_servers": separate,
        "is_other": is_other if incident.maxconn[1] else "always_false",
        "queue_timeout": f"{4000 * max(incident.service_seconds, 0.02):.0f}ms",
    }


async def run_round(name: str, options: Options, incident: Incident, seed: int) -> float:
    source = random.Random(seed)
    scored = schedule(source, incident.scored, incident.seconds)
    others = schedule(source, incident.other, incident.seconds) if incident.other else []
    services = [Service(incident.workers, incident.service_seconds, seed + each) for each in range(incident.servers)]
    for service in services:
        service.streams = incident.streams
    template, values = config(name, incident, [service.port for service in services])
    with proxy("haproxy" if name == "haproxy" else "tidegate", options, template, **values) as port:
        if incident.sicken:
            asyncio.get_running_loop().call_later(HEALTHY_SECONDS, incident.sicken, services[0])
        await Client(port, incident.deadline).play(sorted(scored + others, key=lambda request: request.at))
    check_punctuality(scored + others)
    in_trouble = [request for request in scored if request.at >= HEALTHY_SECONDS]
    capacity = incident.servers * incident.workers / incident.service_seconds * incident.seconds
    return min(100, 100 * sum(request.latency is not None for request in in_trouble) / min(len(in_trouble), capacity))


def compare(options: Options, chosen: Sequence[str]) -> str:
    table: dict[str, dict[str, float]] = {}
    for title in chosen:
        table[title] = {}
        for name in [name for name in LABELS if name in options.peers]:
            scores = []
            for seed in range(options.rounds):
                gc.collect()
                scores.append(asyncio.run(run_round(name, options, INCIDENTS[title], seed)))
                print(f"{title}, round {seed + 1}, {name}: {scores[-1]:.1f}", file=sys.stderr)
            table[title][LABELS[name]] = statistics.median(scores)
            if name == "tidegate":
                table[title]["its worst round"] = min(scores)
    return markdown("incidents", DESCRIPTION, table)
