"""Replay's speed and memory on generated logs: 10,000 callers, two limits, a breaker, 2% of lines out of order."""

import json
import os
import random
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from program import SECOND, Tidegate, print_header, print_row

CONFIG = """
upstreams: {api: {servers: "http://127.0.0.1:1"}}
circuit_breakers: {api: {error_rate_threshold: 0.5}}
rate_limits: {everyone: {rate: 2000/s}, each: {rate: 60/min, key: ip}}
routes:
  users: {path: "/users/{id}", upstream: api, rate_limits: [everyone, each]}
  rest: {upstream: api, rate_limits: everyone}
"""
START = 1_706_659_200 * SECOND
AGENT = "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/120.0.0.0 Safari/537.36"


def iso(when: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(when // SECOND)) + f".{when % SECOND:06}Z"


def combined(when: int, client: str, path: str) -> str:
    stamp = time.strftime("%d/%b/%Y:%H:%M:%S", time.gmtime(when // SECOND))
    return f'{client} - - [{stamp} +0000] "GET {path} HTTP/1.1" 200 1024 "https://shop.example/" "{AGENT}"\n'


def table(when: int, client: str, path: str) -> str:
    return f"{iso(when)},{client},{path},200\n"


def own(when: int, client: str, path: str) -> str:
    charge = '{"key":"0123456789abcdef","tier":null,"decision":"allowed"}'
    return (
        f'{{"time":"{iso(when)}","time_us":{when},"client":"{client}","method":"GET","host":"shop.example",'
        f'"path":"{path}","protocol":"HTTP/1.1","route":"users","status":200,"outcome":"proxied","upstream":"api",'
        f'"request_id":"{when:032x}","latency_us":1500,"limits":{{"each":{charge},"everyone":{charge}}},'
        '"server":"10.0.0.1:8000","tries":1,"wait_us":0,"connect_us":0,"upstream_us":1450,'
        '"duration_us":1600,"bytes":1024}\n'
    )


def generate(path: Path, lines: int, line: Callable[[int, str, str], str]) -> None:
    draw = random.Random(0).random
    with path.open("w") as file:
        file.write("time,ip,path,status\n" if line is table else "")
        for index in range(lines):
            caller, lateness = int(10_000 * draw() ** 2), 2 * draw() if draw() < 0.02 else 0
            when = START + 1000 * index - int(lateness * SECOND)
            file.write(line(when, f"10.0.{caller >> 8}.{caller & 255}", f"/users/{index % 5000}"))


def measure(tidegate: Tidegate, log: Path, lines: int) -> tuple[float, float, float]:
    """Seconds on the clock, seconds of CPU, and peak memory in MB."""
    started = time.monotonic()
    command: list[str | Path] = [tidegate.binary, "replay", log, "--json"]
    with subprocess.Popen(command, cwd=tidegate.folder, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        if process.stdout is None or json.load(process.stdout)["requests"] != lines:
            raise SystemExit(f"not every line of {log} was replayed")
        usage = os.wait4(process.pid, 0)[2]
    return time.monotonic() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def run(tidegate: Tidegate, lines: int, folder: Path, at_least: float) -> bool:
    tidegate.configure(CONFIG)
    print_header("format", "million lines a second", "per CPU second", "peak MB", "with a tenth of the lines")
    passed = True
    for name, line in [("combined", combined), ("csv", table), ("tidegate", own)]:
        figures = []
        for count in (lines, lines // 10):
            log = folder / f"{name}-{count}.log"
            if not log.exists():
                generate(log, count, line)
            figures.append(sorted(measure(tidegate, log, count) for _ in range(3))[1])
        (seconds, cpu, memory), (_, _, small_memory) = figures
        print_row(
            name, f"{lines / seconds / 1e6:.1f}", f"{lines / cpu / 1e6:.1f}", f"{memory:.0f}", f"{small_memory:.0f}"
        )
        passed &= lines / seconds >= at_least
    return passed
