"""Finds, starts and stops programs."""

import os
import shutil
import signal
import socket
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from http.server import HTTPServer
from pathlib import Path

from errors import BenchmarkError

REPOSITORY = Path(__file__).resolve().parents[2]
LOOPBACK = "127.0.0.1"
PROXY_CORE = 0
LOAD_CORE = 1
WAIT_SECONDS = 180
"""LiteLLM takes half a minute of CPU time to start."""
EXIT_SECONDS = 5


def find_program(name: str) -> str:
    tools = REPOSITORY / "target/tools"
    if name == "nginx":
        # The system's nginx may be years older than the one that the figures are for.
        directories = [str(tools / "conda/nginx-1.31/sbin")]
    elif name == "litellm":
        directories = [str(tools / "litellm/bin"), *os.get_exec_path()]
    else:
        directories = [*os.get_exec_path(), "/usr/sbin", str(tools / "bin"), str(tools / "python/bin")]
    path = shutil.which(name, path=os.pathsep.join(directories))
    if path is None:
        raise BenchmarkError(f"{name} is not installed: run `scripts/install-tools bench`")
    return path


@contextmanager
def served_in_thread(server: HTTPServer) -> Iterator[int]:
    """Yields the server's port."""
    with server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


def free_ports(count: int) -> list[int]:
    # The sockets are held together so that the ports differ.
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server((LOOPBACK, 0))).getsockname()[1] for _ in range(count)]


def run(command: Sequence[str], environment: Mapping[str, str] | None = None) -> str:
    """Runs a command to its end and returns its output."""
    done = subprocess.run(command, env={**os.environ, **(environment or {})}, capture_output=True, text=True)
    if done.returncode != 0:
        raise BenchmarkError(f"{command[0]} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout


@contextmanager
def serve(command: Sequence[str], cores: int | str, log: Path, is_ready: Callable[[], bool]) -> Iterator[int]:
    """Keeps a server running on the cores in a list such as "0,1", and yields the id of its process group."""
    with log.open("wb") as output:
        server = subprocess.Popen(
            [find_program("taskset"), "--cpu-list", str(cores), *command],
            cwd=log.parent,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        wait_until("a server is ready", lambda: server.poll() is not None or is_ready())
        if server.returncode is not None:
            raise BenchmarkError(f"a server exited with {server.returncode} as it started")
        yield server.pid
    except BenchmarkError as error:
        if last_lines := [line for line in log.read_text(errors="replace").splitlines() if " INFO " not in line][-10:]:
            error.add_note("\n  ".join([f"{log.name} ends with:", *last_lines]))
        raise
    finally:
        if "LLVM_PROFILE_FILE" in os.environ:
            # A build that counts its branches writes the counts only at an orderly exit.
            server.terminate()
            with suppress(subprocess.TimeoutExpired):
                server.wait(EXIT_SECONDS)
        # Nothing is worth draining, and the group takes nginx's worker along with its master.
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def wait_until(what: str, holds: Callable[[], bool]) -> None:
    deadline = time.monotonic() + WAIT_SECONDS
    while time.monotonic() < deadline:
        with suppress(OSError):
            if holds():
                return
        time.sleep(0.02)
    raise BenchmarkError(f"waited {WAIT_SECONDS} s in vain until {what}")
