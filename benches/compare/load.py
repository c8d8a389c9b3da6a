"""Drives wrk and h2load, and checks what they were answered."""

import json
import random
import re
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from client import CONNECTIONS, TIMEOUT_SECONDS
from errors import BenchmarkError
from model import CHAT_HEADERS, CHAT_PATH, CHAT_REQUEST
from processes import LOOPBACK, find_program, run
from report import percentile
from shapes import KEY_FORMAT, KEY_HEADER, PLAIN, Shape
from templating import TEMPLATES

STREAMS_PER_CONNECTION = 8
PERCENTILES = (50, 99, 99.9)
MOST_KEYS_IN_A_RUN = 100_000
PACE_MICROSECONDS = 10_000
"""The shortest interval that h2load keeps on one connection."""
# nginx cannot limit to less than one request a minute, so a long run lets a few through.
TOLERATED_ADMISSIONS = 0.005


@dataclass(frozen=True)
class Outcome:
    requests: int
    seconds: float
    microseconds: Sequence[float]
    """The latency at each of PERCENTILES."""


class Answer(NamedTuple):
    sent_at: float
    status: int
    microseconds: int


@dataclass(frozen=True)
class Wrk:
    status: int = 200
    keys: int = 10_000
    shape: Shape = PLAIN
    scheme: str = "http"
    connections: int = CONNECTIONS
    least_seconds: int = 1

    def run(self, port: int, seconds: int, directory: Path, *, warm_up: bool) -> Outcome:
        """Handing each answer to Lua would slow wrk, so a timed run only tells statuses under 400 from the rest."""
        is_sampled = self.keys > MOST_KEYS_IN_A_RUN
        callers = tuple(random.sample(range(self.keys), MOST_KEYS_IN_A_RUN)) if is_sampled else range(self.keys)
        requests = directory / "requests"
        requests.write_bytes(_requests(self.shape, callers))
        command = [find_program("wrk"), "-t1", f"-c{self.connections}", f"--timeout={TIMEOUT_SECONDS}s"]
        command += [f"-d{max(seconds, self.least_seconds)}s", "-s", str(TEMPLATES / "wrk.lua")]
        command += [f"{self.scheme}://{LOOPBACK}:{port}", "--", str(requests), "exact" if warm_up else "fast"]
        report = json.loads(run(command, {"OPENSSL_CONF": str(TEMPLATES / "openssl.cnf")}).splitlines()[-1])
        if any(report["socket_errors"].values()):
            raise BenchmarkError(f"wrk met socket errors: {report['socket_errors']}")
        if warm_up:
            _check_statuses(self.status, {int(status): count for status, count in report["statuses"].items()})
        else:
            refusals = report["statuses_from_400"]
            if not _as_expected(self.status, admitted=report["requests"] - refusals, refused=refusals):
                raise BenchmarkError(f"expected {self.status}; {refusals} of {report['requests']} were 4xx or 5xx")
        return Outcome(report["requests"], report["microseconds"] / 1e6, [report[f"p{each}"] for each in PERCENTILES])


@dataclass(frozen=True)
class H2load:
    status: int = 200
    rate: int | None = None
    """Requests a second, over HTTP/1.1. Without it, as many as HTTP/2 will carry."""
    path: str = "/small"
    batch: int | None = None
    """Requests for each second of a run, for answers so long that a timed run would cut many of them off."""
    # h2load cannot vary a header between requests.
    keys = 1

    def run(self, port: int, seconds: int, directory: Path, *, warm_up: bool) -> Outcome:
        if self.rate:
            pace = 1_000_000 // PACE_MICROSECONDS
            # Connections open one after another, or all would send at the same instant.
            options = ["--h1", f"-c{self.rate // pace}", f"--rps={pace}", f"-n{self.rate * seconds}"]
            options += ["-r2", "--rate-period=1ms"]
        else:
            options = [f"-c{CONNECTIONS}", f"-m{STREAMS_PER_CONNECTION}"]
            options += [f"-n{self.batch * seconds}" if self.batch else f"-D{seconds}"]
        options += ["-H", f"{KEY_HEADER}: {KEY_FORMAT % 0}"]
        answers = h2load(options, f"http://{LOOPBACK}:{port}{self.path}", directory / "h2load.tsv")
        _check_statuses(self.status, Counter(answer.status for answer in answers))
        latencies = [answer.microseconds for answer in answers]
        if self.rate:
            # What the requests that a slow answer held back would have waited.
            latencies += [wait for each in latencies for wait in range(each - PACE_MICROSECONDS, 0, -PACE_MICROSECONDS)]
        latencies.sort()
        return Outcome(len(answers), _seconds(answers), [percentile(latencies, each) for each in PERCENTILES])


@dataclass(frozen=True)
class Chats:
    """Whole batches of streamed chat completions. wrk would cut off the last streams, whose cost would not count."""

    batch: int
    connections: int = CONNECTIONS
    status = 200
    keys = 1

    def run(self, port: int, seconds: int, directory: Path, *, warm_up: bool) -> Outcome:
        body = directory / "chat.json"
        body.write_text(CHAT_REQUEST)
        options = ["--h1", f"-c{self.connections}", f"-n{self.batch}", f"--data={body}"]
        options += [f"--header={name}: {value}" for name, value in CHAT_HEADERS.items()]
        answers: list[Answer] = []
        started = time.monotonic()
        while (elapsed := time.monotonic() - started) < seconds:
            answers += h2load(options, f"http://{LOOPBACK}:{port}{CHAT_PATH}", directory / "h2load.tsv")
        _check_statuses(self.status, Counter(answer.status for answer in answers))
        latencies = sorted(answer.microseconds for answer in answers)
        return Outcome(len(answers), elapsed, [percentile(latencies, each) for each in PERCENTILES])


Load = Wrk | H2load | Chats


def h2load(options: Sequence[str], url: str, log: Path) -> list[Answer]:
    log.unlink(missing_ok=True)
    output = run([find_program("h2load"), *options, f"--log-file={log}", url])
    if not re.search(r" 0 errored, 0 timeout", output):
        raise BenchmarkError(f"h2load met socket or stream errors:\n{output[-1000:]}")
    with log.open() as lines:
        return [Answer(int(at) / 1e6, int(status), int(latency)) for at, status, latency in map(str.split, lines)]


def _seconds(answers: Sequence[Answer]) -> float:
    """How long they would take at the pace of their middle half, which leaves out the start and the end."""
    times = sorted(answer.sent_at for answer in answers)
    return 2 * (percentile(times, 75) - percentile(times, 25))


@lru_cache(maxsize=16)
def _requests(shape: Shape, callers: Sequence[int]) -> bytes:
    return b"\f".join(map(shape.request, callers))


def _check_statuses(expected: int, counts: Mapping[int, int]) -> None:
    success = 200 if expected == 429 else expected
    admitted, refused = counts.get(success, 0), counts.get(429, 0)
    if set(counts) - {success, 429} or not _as_expected(expected, admitted=admitted, refused=refused):
        raise BenchmarkError(f"expected {expected}; the answers by status were {dict(counts)}")


def _as_expected(expected: int, *, admitted: int, refused: int) -> bool:
    if expected == 429:
        return admitted < TOLERATED_ADMISSIONS * refused
    return admitted > 0 and refused == 0
