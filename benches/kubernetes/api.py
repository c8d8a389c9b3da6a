"""A client of the API server that scripts/conformance starts, and of no other."""

import json
import os
import ssl
from http import HTTPStatus
from http.client import HTTPSConnection
from pathlib import Path
from typing import Any

from errors import BenchmarkError
from processes import REPOSITORY

CLUSTER = REPOSITORY / "target/conformance/cluster"
Object = dict[str, Any]


class Api:
    def __init__(self) -> None:
        if Path(os.environ.get("KUBECONFIG", "")).resolve() != (CLUSTER / "kubeconfig").resolve():
            raise BenchmarkError("run this as `scripts/conformance exec python3 benches/kubernetes`")
        self._token = (CLUSTER / "tokens.csv").read_text().split(",")[0]
        trust = ssl.create_default_context(cafile=CLUSTER / "node.pem")
        self._connection = HTTPSConnection("10.244.0.1", 6443, context=trust)

    def create(self, thing: Object) -> None:
        """An object that is there already is left as it is, so that a cluster can be used for several runs."""
        self._call("POST", _collection(thing), thing, tolerated=HTTPStatus.CONFLICT)

    def get(self, thing: Object) -> Object:
        return self._call("GET", _path(thing))

    def replace(self, thing: Object) -> None:
        self._call("PUT", _path(thing), thing)

    def delete(self, thing: Object) -> None:
        self._call("DELETE", _path(thing), tolerated=HTTPStatus.NOT_FOUND)

    def _call(self, method: str, path: str, body: Object | None = None, tolerated: int = 0) -> Object:
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": "application/json"}
        self._connection.request(method, path, json.dumps(body).encode() if body else None, headers)
        response = self._connection.getresponse()
        answer: Object = json.loads(response.read())
        if response.status >= HTTPStatus.BAD_REQUEST and response.status != tolerated:
            raise BenchmarkError(f"{method} {path}: {answer['message']}")
        return answer


def _collection(thing: Object) -> str:
    root = "/api" if thing["apiVersion"] == "v1" else "/apis"
    namespace = thing["metadata"].get("namespace")
    plural = thing["kind"].lower() + ("es" if thing["kind"].endswith("s") else "s")
    return f"{root}/{thing['apiVersion']}/{f'namespaces/{namespace}/' if namespace else ''}{plural}"


def _path(thing: Object) -> str:
    return f"{_collection(thing)}/{thing['metadata']['name']}"
