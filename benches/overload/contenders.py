"""Starts the proxies that are compared."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from string import Template

from client import answers_ok
from processes import PROXY_CORE, find_program, free_ports, serve
from proxies import PROGRAMS

CONFIGS = Path(__file__).resolve().parent / "configs"


@dataclass(frozen=True)
class Options:
    binary: Path
    rounds: int
    peers: list[str]
    """Of none, nginx, haproxy and tidegate."""


@contextmanager
def proxy(name: str, options: Options, template: str, **values: object) -> Iterator[int]:
    """Yields its port. The template also gets `port` and `admin_port`."""
    port, admin_port = free_ports(2)
    program = PROGRAMS[name]
    executable = str(options.binary.resolve()) if name == "tidegate" else find_program(name)
    with tempfile.TemporaryDirectory(prefix="tidegate-overload-") as directory:
        config = Path(directory) / program.templates[0]
        config.write_text(Template(template).safe_substitute(port=port, admin_port=admin_port, **values))
        command = [executable, *program.arguments, str(config)]
        with serve(command, PROXY_CORE, Path(directory) / f"{name}.log", partial(answers_ok, admin_port, "/readyz")):
            yield port
