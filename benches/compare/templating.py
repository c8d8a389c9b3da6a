"""Fills in the files in templates/.

`{{name}}` stands for a value. A line that ends in `# if FEATURE` or `# unless FEATURE` is kept only when that holds.
"""

import re
from collections.abc import Collection, Mapping
from enum import StrEnum, auto
from pathlib import Path

TEMPLATES = Path(__file__).resolve().parent / "templates"
CONDITION = re.compile(r"\s+# (if|unless) (\w+)$")
PLACEHOLDER = re.compile(r"\{\{(\w+)\}\}")


class Feature(StrEnum):
    """What a row or a contender can ask of a proxy's configuration."""

    UNREACHED_LIMIT = auto()
    ONE_REQUEST_LIMIT = auto()
    SLOW_LIMIT = auto()
    FILL_ROUTE = auto()
    HTTP2 = auto()
    HTTP2_UPSTREAM = auto()
    TLS = auto()
    BIG_BODIES = auto()
    STORE = auto()
    """Redis, unless one of the next two is given too."""
    REDIS_CLUSTER = auto()
    CONSUL = auto()
    PREFETCH = auto()
    ADAPTIVE = auto()
    BULKHEAD = auto()
    TRUSTED_PROXY = auto()
    PATH_PARAMETER = auto()
    JWT = auto()
    API_KEYS = auto()
    REQUIRED_TOKEN = auto()
    ACCESS_LOG = auto()
    RESPOND = auto()
    DEGRADED = auto()
    EDITS = auto()
    STALE = auto()
    PARTS = auto()
    SIDES = auto()
    """A second upstream. It needs one of the next two."""
    SPLIT = auto()
    CANARY = auto()
    QUEUE = auto()
    CACHE = auto()
    GZIP = auto()
    TRACING = auto()
    FAST_PROXY = auto()
    TOKEN_LIMIT = auto()
    NO_LIMIT = auto()


def render(name: str, directory: Path, values: Mapping[str, object], features: Collection[Feature] = ()) -> Path:
    kept = []
    for line in (TEMPLATES / name).read_text().splitlines():
        condition = CONDITION.search(line)
        if condition is None or (Feature(condition[2]) in features) == (condition[1] == "if"):
            kept.append(CONDITION.sub("", line) + "\n")
    path = directory / name
    path.write_text(PLACEHOLDER.sub(lambda placeholder: str(values[placeholder[1]]), "".join(kept)))
    return path
