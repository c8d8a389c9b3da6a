"""The servers behind the proxy. They share the load generator's core."""

import grp
import json
import pwd
import random
import re
import socket
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from client import TIMEOUT_SECONDS, answers_ok
from processes import LOAD_CORE, LOOPBACK, find_program, free_ports, run, serve, wait_until
from templating import Feature, render

# Started by root, this nginx would look for a group named nobody, which Debian does not have.
NGINX_USER = f"user nobody {grp.getgrgid(pwd.getpwnam('nobody').pw_gid).gr_name};"
NGINX_ARGUMENTS = ("-p", ".", "-e", "stderr", "-g", NGINX_USER, "-c")
SCRIPT_CALLS = re.compile(r"^cmdstat_(?:eval|evalsha|fcall)(?:_ro)?:calls=(\d+)", re.MULTILINE)


@contextmanager
def nginx_upstream(directory: Path) -> Iterator[int]:
    """Answers /large with 1 MB, /document and /json with 20 kB and 1 kB of JSON, and the rest with 1 kB of text.

    Yields its port.
    """
    [port] = free_ports(1)
    for name, content in (("large", "x" * 1_000_000), ("document", _orders(20_000))):
        (directory / name).write_text(content)
        (directory / name).chmod(0o644)
    config = render("upstream.conf", directory, {"port": port, "small_body": "x" * 1000, "json_text": "x" * 988})
    command = [find_program("nginx"), *NGINX_ARGUMENTS, str(config)]
    with serve(command, LOAD_CORE, directory / "upstream.log", lambda: answers_ok(port, "/small")):
        yield port


def _orders(length: int) -> str:
    """JSON that compresses about as well as an API's answers do, and is the same in every run."""
    chance = random.Random(1)
    orders: list[dict[str, object]] = []
    while len(json.dumps(orders)) < length:
        orders.append(
            {
                "id": f"{chance.getrandbits(48):012x}",
                "customer": f"customer-{chance.randrange(5000)}@example.com",
                "state": chance.choice(("open", "paid", "shipped", "returned")),
                "created": f"2025-{chance.randint(1, 12):02}-{chance.randint(1, 28):02}",
                "items": [{"product": chance.randrange(900), "count": chance.randint(1, 4)} for _ in range(2)],
            }
        )
    return json.dumps(orders)


@dataclass(frozen=True)
class Redis:
    port: int

    def script_calls(self) -> int:
        return sum(map(int, SCRIPT_CALLS.findall(self.ask("INFO commandstats"))))

    def ask(self, command: str) -> str:
        with socket.create_connection((LOOPBACK, self.port), TIMEOUT_SECONDS) as connection:
            # QUIT marks the end of the reply, which spares us a parser.
            connection.sendall(f"{command}\r\nQUIT\r\n".encode())
            with connection.makefile() as reply:
                return reply.read()


@dataclass(frozen=True)
class Store:
    kind: str = ""
    """As Tidegate's config names it."""
    url: str = ""
    redis_nodes: tuple[Redis, ...] = ()

    def script_calls(self) -> int:
        return sum(node.script_calls() for node in self.redis_nodes)


def store_for(features: Collection[Feature], directory: Path) -> AbstractContextManager[Store]:
    if Feature.CONSUL in features:
        return _consul(directory)
    if Feature.REDIS_CLUSTER in features:
        return _redis_cluster(directory)
    return _redis(directory) if Feature.STORE in features else nullcontext(Store())


@contextmanager
def _redis(directory: Path, *, in_cluster: bool = False) -> Iterator[Store]:
    port, cluster_port = free_ports(2)
    redis = Redis(port)
    command = [find_program("redis-server"), "--bind", LOOPBACK, "--port", str(port), "--save", ""]
    if in_cluster:
        command += f"--cluster-enabled yes --cluster-port {cluster_port} --cluster-config-file {port}.conf".split()
    with serve(command, LOAD_CORE, directory / f"redis-{port}.log", lambda: "PONG" in redis.ask("PING")):
        yield Store("redis", f"redis://{LOOPBACK}:{port}", (redis,))


@contextmanager
def _redis_cluster(directory: Path) -> Iterator[Store]:
    with ExitStack() as stack:
        stores = [stack.enter_context(_redis(directory, in_cluster=True)) for _ in range(3)]
        nodes = tuple(node for store in stores for node in store.redis_nodes)
        addresses = [f"{LOOPBACK}:{node.port}" for node in nodes]
        run([find_program("redis-cli"), "--cluster", "create", *addresses, "--cluster-yes"])
        wait_until("the cluster forms", lambda: all("state:ok" in node.ask("CLUSTER INFO") for node in nodes))
        yield Store("redis_cluster", stores[0].url, nodes)


@contextmanager
def _consul(directory: Path) -> Iterator[Store]:
    http, server, serf = free_ports(3)
    unused = dict.fromkeys(("serf_wan", "dns", "grpc"), -1)
    ports = {"http": http, "server": server, "serf_lan": serf, **unused}
    config = directory / "consul.json"
    config.write_text(json.dumps({"ports": ports, "disable_update_check": True, "log_level": "err"}))
    command = [find_program("consul"), "agent", "-dev", "-bind", LOOPBACK, "-config-file", str(config)]
    # The catalog answers once there is a leader.
    with serve(command, LOAD_CORE, directory / "consul.log", lambda: answers_ok(http, "/v1/catalog/nodes")):
        yield Store("consul", f"http://{LOOPBACK}:{http}")
