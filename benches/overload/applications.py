"""The README's config in front of two real gunicorn or uvicorn servers, with one stopped or one endpoint slow."""

import asyncio
import os
import random
import signal
import statistics
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from application import WORKERS
from client import answers_ok
from contenders import CONFIGS, Options, proxy
from incidents import HEALTHY_SECONDS, UNPROTECTED, Flow, schedule
from processes import LOAD_CORE, LOOPBACK, REPOSITORY, find_program, free_ports, serve
from report import markdown
from traffic import Client, check_punctuality

FOLDER = str(Path(__file__).resolve().parent)
COMMANDS = {
    "gunicorn": ["--chdir", FOLDER, "--workers", str(WORKERS), "--bind", LOOPBACK + ":{port}", "application:wsgi"],
    "uvicorn": ["--app-dir", FOLDER, "--lifespan", "off", "--no-access-log", "--port", "{port}", "application:asgi"],
}
LABELS = {"none": "no protection", "tidegate": "the README's config"}
DESCRIPTION = "Answers with a 200 within 250 ms during the trouble, in percent of the healthy endpoint's requests."
TROUBLE_SECONDS = 15
# Together these stay under the README's limit for one client.
PRODUCTS = Flow((70, 70), "/products")
REPORTS = {
    "one server stopped": Flow((10, 10), "/reports"),
    "one slow endpoint": Flow((10, 10), "/reports", costs=(1, 100)),
}


def config(name: str) -> str:
    if name == "none":
        return (CONFIGS / "incident.yaml").read_text()
    text = (REPOSITORY / "README.md").read_text().split("```yaml\n")[1].split("```")[0]
    text = text.replace("http://127.0.0.1:8001, http://127.0.0.1:8002", "$servers").replace(":8080", ":$port")
    # A stale copy would count as a good answer.
    lines = [line for line in text.splitlines() if "stale:" not in line]
    return "\n".join([*lines, "admin: {listen: '127.0.0.1:$admin_port'}", "workers: 1"])


@contextmanager
def servers(program: str) -> Iterator[dict[int, int]]:
    """Yields the process group on each port."""
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tidegate-application-")))
        groups = {}
        for port in free_ports(2):
            command = [find_program(program), *(part.replace("{port}", str(port)) for part in COMMANDS[program])]
            is_ready = partial(answers_ok, port, "/")
            groups[port] = stack.enter_context(serve(command, LOAD_CORE, directory / f"{port}.log", is_ready))
        yield groups


async def run_round(name: str, options: Options, program: str, trouble: str, seed: int) -> float:
    source = random.Random(seed)
    products, reports = (schedule(source, flow, TROUBLE_SECONDS) for flow in (PRODUCTS, REPORTS[trouble]))
    with servers(program) as groups:
        urls = ", ".join(f"http://{LOOPBACK}:{port}" for port in groups)
        with proxy(
            "tidegate", options, config(name), servers=urls, protection=UNPROTECTED, other_route="/none"
        ) as port:
            if trouble == "one server stopped":
                first = next(iter(groups.values()))
                asyncio.get_running_loop().call_later(HEALTHY_SECONDS, os.killpg, first, signal.SIGSTOP)
            await Client(port, 0.25).play(sorted(products + reports, key=lambda request: request.at))
    check_punctuality(products + reports)
    in_trouble = [request for request in products if request.at >= HEALTHY_SECONDS]
    return 100 * sum(request.latency is not None for request in in_trouble) / len(in_trouble)


def compare(options: Options) -> str:
    table: dict[str, dict[str, float]] = {}
    for program in COMMANDS:
        for trouble in REPORTS:
            row = table[f"{program}, {trouble}"] = {}
            for name in [name for name in LABELS if name in options.peers]:
                scores = [
                    asyncio.run(run_round(name, options, program, trouble, seed)) for seed in range(options.rounds)
                ]
                print(f"{program}, {trouble}, {name}: {', '.join(f'{score:.1f}' for score in scores)}", file=sys.stderr)
                row[LABELS[name]] = statistics.median(scores)
    return markdown("applications", DESCRIPTION, table)
