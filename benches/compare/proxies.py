"""Configures and runs the proxies under test."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path

from admin import Admin
from backends import NGINX_ARGUMENTS, Store, store_for
from client import answers_ok
from credentials import AUDIENCE, ISSUER, write_key_file, write_public_key
from errors import BenchmarkError
from load import Load
from processes import LOAD_CORE, LOOPBACK, PROXY_CORE, find_program, free_ports, run, serve
from shapes import JWT_SECRET, KEY_FORMAT, KEY_HEADER, MODEL_KEY
from templating import Feature, render
from usage import Usage


@dataclass(frozen=True)
class Program:
    arguments: tuple[str, ...]
    """Followed by the path of the first template. `{port}` stands for the port to listen on."""
    templates: tuple[str, ...]
    environment: tuple[str, ...] = ()
    """Arguments for env(1)."""
    ready_path: str | None = None
    """For a program without an admin port."""


PROGRAMS = {
    "tidegate": Program(("run", "-c"), ("tidegate.yaml",)),
    "nginx": Program(NGINX_ARGUMENTS, ("nginx.conf",)),
    "haproxy": Program(("-db", "-f"), ("haproxy.cfg",)),
    "traefik": Program(("--configFile",), ("traefik.yaml", "traefik-routes.yaml")),
    "litellm": Program(
        ("--host", LOOPBACK, "--port", "{port}", "--config"),
        ("litellm.yaml",),
        # It imports modules from ../.., which must not be the shared temporary directory. Without the variables, it
        # downloads its price list and logs each request.
        environment=("--chdir=/", "LITELLM_LOCAL_MODEL_COST_MAP=True", "LITELLM_LOG=ERROR"),
        ready_path="/health/liveliness",
    ),
}
ROUTE = "  service-{0}: {{prefix: /service-{0}, upstream: service, rate_limits: [per-key]}}\n"


@dataclass(frozen=True)
class Settings:
    """Values in the proxies' configs."""

    algorithm: str = "token_bucket"
    key: str = f"header:{KEY_HEADER}"
    workers: int = 1
    routes: int = 1
    gzip_level: int = 1


@dataclass(frozen=True)
class Proxy:
    port: int
    admin: Admin
    config: Path
    usage: Usage
    store: Store


@dataclass(frozen=True)
class Contender:
    label: str
    program: str
    features: tuple[Feature, ...] = ()
    settings: Settings = field(default_factory=Settings)
    load: Load | None = None
    """In place of the row's."""
    proof: Callable[[Proxy], None] | None = None


@dataclass(frozen=True)
class Launcher:
    """Starts one contender, as one row needs it. Each start is a fresh process with a fresh store."""

    contender: Contender
    row_features: tuple[Feature, ...]
    executables: Mapping[str, str]
    directory: Path
    """For this contender alone."""
    nginx_upstream_port: int

    @contextmanager
    def start(self, upstream_port: int | None = None) -> Iterator[Proxy]:
        name, settings = self.contender.program, self.contender.settings
        features = (*self.row_features, *self.contender.features)
        if Feature.API_KEYS in features:
            write_key_file(self.directory, KEY_FORMAT)
        if Feature.REQUIRED_TOKEN in features:
            write_public_key(self.directory)
        # When root starts nginx, its worker runs as another user, who must reach the cache.
        self.directory.chmod(0o711)
        with ExitStack() as stack:
            store = stack.enter_context(store_for(features, self.directory))
            port, admin_port = free_ports(2)
            values = {
                "port": port,
                "admin_port": admin_port,
                "upstream_port": upstream_port or self.nginx_upstream_port,
                "store_kind": store.kind,
                "store_url": store.url,
                "store_address": store.url.partition("//")[2],
                "jwt_secret": JWT_SECRET,
                "model_key": MODEL_KEY,
                "issuer": ISSUER,
                "audience": AUDIENCE,
                "more_routes": "".join(ROUTE.format(number) for number in range(1, settings.routes)),
                **asdict(settings),
                "certificate": _certificate(self.directory) if Feature.TLS in features else None,
            }
            program = PROGRAMS[name]
            configs = [render(template, self.directory, values, features) for template in program.templates]
            arguments = [argument.format(port=port) for argument in program.arguments]
            command = ["env", *program.environment, self.executables[name], *arguments, str(configs[0])]
            readiness = (port, program.ready_path) if program.ready_path else (admin_port, "/readyz")
            log = self.directory / f"{name}.log"
            cores = PROXY_CORE if settings.workers == 1 else f"{PROXY_CORE},{LOAD_CORE}"
            group = stack.enter_context(serve(command, cores, log, lambda: answers_ok(*readiness)))
            try:
                yield Proxy(port, Admin(admin_port), configs[0], Usage(group), store)
            except OSError as error:
                raise BenchmarkError(repr(error)) from error


def _certificate(directory: Path) -> Path:
    """Its key is beside it with `.key` appended, which is where HAProxy looks."""
    path = directory / "certificate.pem"
    if not path.exists():
        request = ["req", "-x509", "-nodes", "-subj", "/CN=localhost", "-addext", "subjectAltName=DNS:localhost"]
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-keyout", f"{path}.key"]
        run([find_program("openssl"), *request, *key, "-out", str(path)])
    return path
