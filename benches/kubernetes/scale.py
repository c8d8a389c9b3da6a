"""Thousands of routes in Kubernetes: how soon a new one serves, whether requests fail meanwhile, and the memory used.

Run it as `scripts/conformance exec python3 benches/kubernetes`.
"""

import argparse
import json
import random
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from http import HTTPStatus
from http.client import HTTPConnection
from pathlib import Path

import objects
from api import Api, Object
from command import add_binary_option, find_tidegate, positive, workspace
from errors import BenchmarkError
from processes import LOAD_CORE, LOOPBACK, PROXY_CORE, find_program, run, serve, wait_until
from report import markdown, percentile
from usage import Usage

CONNECTIONS = 32
PAUSE_MILLISECONDS = 15
"""With this the load is about 2,000 requests a second, which leaves the API server some of the two cores."""
ENDPOINT_CHANGES_PER_SECOND = 20
SCRAPE_SECONDS = 15
NEW_APPLICATIONS = 20
"""Their routes are created and deleted in turn."""
MOST_MILLISECONDS = 30
MOST_MEGABYTES = 100

NGINX = f"""daemon off; master_process off; user root; pid upstream.pid; events {{ worker_connections 19000; }}
http {{
    access_log off; keepalive_requests 1000000;
    client_body_temp_path spool; proxy_temp_path spool; fastcgi_temp_path spool;
    uwsgi_temp_path spool; scgi_temp_path spool;
    server {{ listen {objects.POD_PORT} backlog=4096; return 200 $server_addr; }}
}}"""
GATEWAY_CONFIG = {"workers": 1, "kubernetes": {"gateway_class": objects.CLASS}}
INGRESS_CONFIG = {
    "workers": 1,
    "listen": f"{LOOPBACK}:{objects.GATEWAY_PORT}",
    "kubernetes": {"ingress_class": objects.CLASS},
}

MakeRoute = Callable[[int], Object]


class Client:
    def __init__(self, port: int = objects.GATEWAY_PORT) -> None:
        self._connection = HTTPConnection(LOOPBACK, port, timeout=30)

    def pod_of(self, application: int) -> str | None:
        """The address of the pod that answered, or None if the host has no route."""
        self._connection.request("GET", "/", headers={"Host": objects.host(application)})
        response = self._connection.getresponse()
        body = response.read().decode()
        if response.status not in (HTTPStatus.OK, HTTPStatus.NOT_FOUND):
            raise BenchmarkError(f"{objects.host(application)} answered {response.status}: {body}")
        return body if response.status == HTTPStatus.OK else None

    def milliseconds_until(self, application: int, is_wanted: Callable[[str | None], bool]) -> float:
        start = time.monotonic()
        while not is_wanted(self.pod_of(application)):
            if time.monotonic() > start + 60:
                raise BenchmarkError(f"a change to {objects.host(application)} took no effect in a minute")
            time.sleep(0.0005)
        return 1e3 * (time.monotonic() - start)


def create_all(things: Sequence[Object]) -> None:
    def create_share(first: int) -> None:
        api = Api()
        for thing in things[first::4]:
            api.create(thing)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(create_share, range(4)))


def fill_cluster(routes: int, services: int, make_route: MakeRoute) -> None:
    create_all(objects.shared())
    create_all([make(each) for each in range(services) for make in (objects.service, objects.pods)])
    create_all([make_route(each) for each in range(routes)])
    api = Api()
    for each in range(routes, routes + NEW_APPLICATIONS):
        api.delete(make_route(each))


def await_statuses(routes: int, make_route: MakeRoute) -> None:
    """Writing thousands of statuses keeps the API server busy, and that happens only once."""
    api = Api()
    for each in range(routes):
        route = make_route(each)
        wait_until("each route has a status", lambda: bool(api.get(route).get("status")))  # noqa: B023


@contextmanager
def upstream(directory: Path) -> Iterator[None]:
    (directory / "upstream.conf").write_text(NGINX)
    command = [find_program("nginx"), "-p", ".", "-e", "stderr", "-c", "upstream.conf"]
    with serve(command, LOAD_CORE, directory / "upstream.log", lambda: bool(Client(objects.POD_PORT).pod_of(0))):
        yield


def change_endpoints(services: int, seconds: int) -> list[float]:
    """Replaces all pods of one Service after another. Returns the time until a new pod answered, for each."""
    api, client, delays, start = Api(), Client(), [], time.monotonic()
    while time.monotonic() < start + seconds:
        application = random.randrange(services)
        old = [endpoint["addresses"][0] for endpoint in api.get(objects.pods(application))["endpoints"]]
        new = random.sample([address for address in objects.POD_ADDRESSES if address not in old], 2)
        api.replace(objects.pods(application, new))
        delays.append(client.milliseconds_until(application, new.__contains__))
        time.sleep(max(0, start + len(delays) / ENDPOINT_CHANGES_PER_SECOND - time.monotonic()))
    return delays


def change_routes(routes: int, make_route: MakeRoute, seconds: int) -> tuple[list[float], list[float]]:
    """Returns the times from the API server's answer until each new route served, and until each was gone again."""
    api, client, end = Api(), Client(), time.monotonic() + seconds
    added: list[float] = []
    removed: list[float] = []
    while time.monotonic() < end:
        application = routes + len(added) % NEW_APPLICATIONS
        api.create(make_route(application))
        added.append(client.milliseconds_until(application, lambda pod: pod is not None))
        time.sleep(random.uniform(0.05, 0.15))
        api.delete(make_route(application))
        removed.append(client.milliseconds_until(application, lambda pod: pod is None))
        time.sleep(random.uniform(0.05, 0.15))
    return added, removed


def send_load(routes: int, seconds: int) -> dict[str, int]:
    command = [find_program("wrk"), "-t1", f"-c{CONNECTIONS}", f"-d{seconds}s", "--timeout=5s"]
    command += ["-s", str(Path(__file__).with_name("load.lua")), f"http://{LOOPBACK}:{objects.GATEWAY_PORT}"]
    report: dict[str, int] = json.loads(run([*command, "--", str(routes), str(PAUSE_MILLISECONDS)]).splitlines()[-1])
    return report


def scrape(seconds: int) -> int:
    """Reads the metrics as Prometheus would, and returns their size."""
    size, end = 0, time.monotonic() + seconds
    while time.monotonic() < end:
        connection = HTTPConnection(LOOPBACK, 9901, timeout=30)
        connection.request("GET", "/metrics")
        size = len(connection.getresponse().read())
        time.sleep(max(0, min(SCRAPE_SECONDS, end - time.monotonic())))
    return size


def spread(delays: Sequence[float]) -> dict[str, float]:
    ordered = sorted(delays)
    return {"changes": len(ordered)} | {f"p{each} ms": percentile(ordered, each) for each in (50, 90, 99, 100)}


def measure(arguments: argparse.Namespace, directory: Path) -> bool:
    """Prints the figures, and returns whether they meet the targets."""
    routes, services, seconds = arguments.routes, arguments.services or arguments.routes, arguments.seconds
    if services > routes or services % objects.NAMESPACES != 0:
        raise BenchmarkError(
            f"the Services must number a multiple of {objects.NAMESPACES}, and no more than the routes"
        )
    make_route = partial(objects.ingress if arguments.ingresses else objects.http_route, services=services)
    command = [find_tidegate(arguments.binary), "run"]
    (directory / "tidegate.yaml").write_text(json.dumps(INGRESS_CONFIG if arguments.ingresses else GATEWAY_CONFIG))
    fill_cluster(routes, services, make_route)

    started = time.monotonic()
    gateway = serve(command, PROXY_CORE, directory / "tidegate.log", lambda: bool(Client().pod_of(routes - 1)))
    with upstream(directory), gateway as group, ProcessPoolExecutor(3) as pool:
        start_seconds, usage = time.monotonic() - started, Usage(group)
        if not arguments.ingresses:
            await_statuses(routes, make_route)
        idle_bytes, cpu_before = usage.resident_bytes(), sum(usage.cpu_seconds())
        loading, churning = pool.submit(send_load, routes, seconds), pool.submit(change_endpoints, services, seconds)
        scraping = pool.submit(scrape, seconds)
        added, removed = change_routes(routes, make_route, seconds)
        load, moved, scraped_bytes = loading.result(), churning.result(), scraping.result()
        peak_bytes, cpu = usage.peak_resident_bytes(), sum(usage.cpu_seconds()) - cpu_before

    delays = {"a new route": spread(added), "a deleted route": spread(removed), "new pods": spread(moved)}
    print(
        markdown(
            f"{routes:,} routes to {services:,} Services",
            "The time from the API server's answer until a change is in force.",
            delays,
        )
    )
    print(f"Serving {start_seconds:.1f} s after the start.")
    print(f"{load['failed']:,} of {load['requests']:,} requests failed; their p99 was {load['p99'] / 1e3:.1f} ms.")
    print(f"Memory: {idle_bytes / 1e6:.0f} MB before the load, {peak_bytes / 1e6:.0f} MB at most.")
    print(f"CPU: {cpu / seconds:.0%} of a core. The last scrape of the metrics was {scraped_bytes / 1e6:.1f} MB.")
    is_quick = delays["a new route"]["p99 ms"] <= MOST_MILLISECONDS
    return is_quick and load["failed"] == 0 and peak_bytes < MOST_MEGABYTES * 1e6


def main() -> None:
    parser = argparse.ArgumentParser(prog="benches/kubernetes", description=__doc__)
    add_binary_option(parser)
    parser.add_argument("--routes", type=positive, default=5000)
    parser.add_argument("--services", type=positive, help="by default, one for each route")
    parser.add_argument("--seconds", type=positive, default=30)
    parser.add_argument("--ingresses", action="store_true", help="use Ingresses in place of HTTPRoutes")
    arguments = parser.parse_args()
    with workspace() as directory:
        if not measure(arguments, directory):
            sys.exit(f"Missed a target: {MOST_MILLISECONDS} ms at p99, no failed request, {MOST_MEGABYTES} MB.")


if __name__ == "__main__":
    main()
