"""Envoy's side of the rate limit protocol, built from its own protocol files.

`ask ADDRESS` answers each line of standard input, a request as JSON, with a line of JSON.
`check` reads an EnvoyFilter's patch values, and fails unless Envoy's own messages accept them.
"""

import json
import sys

import grpc
from envoy.config.route.v3.route_components_pb2 import VirtualHost
from envoy.extensions.filters.http.ratelimit.v3.rate_limit_pb2 import RateLimit
from envoy.extensions.filters.network.http_connection_manager.v3.http_connection_manager_pb2 import HttpFilter
from envoy.service.ratelimit.v3.rls_pb2 import RateLimitRequest
from envoy.service.ratelimit.v3.rls_pb2_grpc import RateLimitServiceStub
from google.protobuf import json_format


def request_of(line: str) -> RateLimitRequest:
    fields = json.loads(line)
    refunds = [descriptor.pop("is_negative_hits", False) for descriptor in fields["descriptors"]]
    request = json_format.ParseDict(fields, RateLimitRequest())
    # The packaged protocol files are older than `is_negative_hits`, which is field 4.
    for descriptor, is_refund in zip(request.descriptors, refunds, strict=True):
        descriptor.MergeFromString(bytes([4 << 3, is_refund]))
    return request


def ask(address: str) -> None:
    service = RateLimitServiceStub(grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]))
    for line in sys.stdin:
        try:
            answer = service.ShouldRateLimit(request_of(line), timeout=30)
            print(json.dumps(json_format.MessageToDict(answer, preserving_proto_field_name=True)), flush=True)
        except grpc.RpcError as error:
            print(json.dumps({"error": error.code().name}), flush=True)


def check() -> None:
    http_filter, virtual_host = json.loads(sys.stdin.readline())
    settings = RateLimit()
    json_format.ParseDict(http_filter, HttpFilter()).typed_config.Unpack(settings)
    limits = json_format.ParseDict(virtual_host, VirtualHost()).rate_limits
    labels = [limit.actions[0].generic_key.descriptor_value for limit in limits]
    print(json.dumps({"domain": settings.domain, "labels": labels}), flush=True)


if __name__ == "__main__":
    if sys.argv[1] == "ask":
        ask(sys.argv[2])
    else:
        check()
