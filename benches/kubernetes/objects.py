"""The benchmark's Kubernetes objects. Each application has a host and a route, and each Service has two pods."""

from collections.abc import Sequence

from api import Object

CLASS = "tidegate"
GATEWAY_API = "gateway.networking.k8s.io/v1"
NAMESPACES = 50
GATEWAY_PORT = 8080
POD_PORT = 3000
POD_ADDRESSES = [f"10.99.0.{number}" for number in range(1, 33)]
"""In the cluster's network these are on the loopback device. One nginx answers on all of them."""


def shared() -> list[Object]:
    listener = {"name": "http", "protocol": "HTTP", "port": GATEWAY_PORT}
    listener["allowedRoutes"] = {"namespaces": {"from": "All"}}
    return [
        *({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": f"team-{n}"}} for n in range(NAMESPACES)),
        {
            "apiVersion": GATEWAY_API,
            "kind": "GatewayClass",
            "metadata": {"name": CLASS},
            "spec": {"controllerName": f"tidegate/{CLASS}"},
        },
        {
            "apiVersion": GATEWAY_API,
            "kind": "Gateway",
            "metadata": {"namespace": "default", "name": "edge"},
            "spec": {"gatewayClassName": CLASS, "listeners": [listener]},
        },
    ]


def host(application: int) -> str:
    return f"app-{application}.example.com"


def service(application: int) -> Object:
    spec = {"ports": [{"name": "http", "port": 80, "targetPort": POD_PORT}]}
    return {"apiVersion": "v1", "kind": "Service", "metadata": _metadata(application), "spec": spec}


def pods(application: int, addresses: Sequence[str] = POD_ADDRESSES[:2]) -> Object:
    metadata = _metadata(application)
    conditions = {"ready": True, "serving": True, "terminating": False}

    def endpoint(address: str) -> Object:
        pod = {"kind": "Pod", "namespace": metadata["namespace"], "name": f"{metadata['name']}-{address}"}
        return {"addresses": [address], "conditions": conditions, "nodeName": "node", "targetRef": pod}

    return {
        "apiVersion": "discovery.k8s.io/v1",
        "kind": "EndpointSlice",
        "metadata": metadata | {"labels": {"kubernetes.io/service-name": metadata["name"]}},
        "addressType": "IPv4",
        "ports": [{"name": "http", "port": POD_PORT}],
        "endpoints": [endpoint(address) for address in addresses],
    }


def http_route(application: int, services: int) -> Object:
    metadata = _metadata(application)
    spec = {
        "parentRefs": [{"namespace": "default", "name": "edge"}],
        "hostnames": [host(application)],
        "rules": [{"backendRefs": [{"name": f"app-{application % services}", "port": 80}]}],
    }
    return {"apiVersion": GATEWAY_API, "kind": "HTTPRoute", "metadata": metadata, "spec": spec}


def ingress(application: int, services: int) -> Object:
    metadata = _metadata(application)
    backend = {"service": {"name": f"app-{application % services}", "port": {"number": 80}}}
    rule = {"host": host(application), "http": {"paths": [{"path": "/", "pathType": "Prefix", "backend": backend}]}}
    spec = {"ingressClassName": CLASS, "rules": [rule]}
    return {"apiVersion": "networking.k8s.io/v1", "kind": "Ingress", "metadata": metadata, "spec": spec}


def _metadata(application: int) -> Object:
    return {"namespace": f"team-{application % NAMESPACES}", "name": f"app-{application}"}
