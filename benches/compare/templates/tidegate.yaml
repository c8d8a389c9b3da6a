listen: 127.0.0.1:{{port}}  # unless tls
listen: [{address: "127.0.0.1:{{port}}", tls: {cert: "{{certificate}}", key: "{{certificate}}.key"}}]  # if tls
admin:
  listen: 127.0.0.1:{{admin_port}}
workers: {{workers}}
state_dir: state
trusted_proxies: [127.0.0.1]     # if trusted_proxy
jwt: {secret: "{{jwt_secret}}"}  # if jwt
access_log: access.log           # if access_log
flags: {lite: {enabled: true}}   # if degraded
auth: {callers: {api_keys: keys.csv}}  # if api_keys
auth: {callers: {jwt: {public_key: issuer.pem, issuer: "{{issuer}}", audience: {{audience}}}}}  # if required_token
tracing: {otlp: "http://127.0.0.1:{{upstream_port}}", sample: 1%}  # if tracing

upstreams:
  service:
    servers: ["http://127.0.0.1:{{upstream_port}}"]
    protocol: http2                           # if http2_upstream
    concurrency: adaptive                     # if adaptive
    concurrency: {limit: 6000, max_wait: 9s}  # if bulkhead
    idempotency_keys: true                    # if queue
  next: http://127.0.0.1:{{upstream_port}}    # if sides

stores:                            # if store
  main:                            # if store
    {{store_kind}}: {{store_url}}  # if store
    timeout: 5s                    # if store

rate_limits:
  per-key:
    algorithm: {{algorithm}}
    key: ["{{key}}"]
    rate: 1000000/s         # if unreached_limit
    rate: 1/h               # if one_request_limit
    rate: 10/h              # if slow_limit
    rate: 1000000000/s      # if token_limit
    counts: llm_tokens      # if token_limit
    store: main             # if store
    prefetch: true          # if prefetch
    # Falling back to a local limit would pass for speed.
    on_store_failure: deny  # if store

circuit_breakers:
  service:
    failure_threshold: 5
    error_rate_threshold: 0.5
  next: {failure_threshold: 5, error_rate_threshold: 0.5}  # if sides

routes:
  all:
    prefix: /            # unless path_parameter
    path: /users/{user}  # if path_parameter
    upstream: service    # unless split
    split: [{upstream: service, weight: 95}, {upstream: next, weight: 5}]  # if split
    canary: {upstream: next, steps: 5%, every: 1h}                         # if canary
    split_by: ["{{key}}"]                                                  # if sides
    auth: callers  # if api_keys
    auth: callers  # if required_token
    rate_limits: [per-key]  # unless no_limit
    # A worker that is behind sheds all but critical requests.
    priority: critical                                         # if bulkhead
    degrade_on: lite                                           # if degraded
    fallback: [{respond: {json: {name: Unknown User}}}]        # if respond
    fallback: [{stale: 10m}]                                   # if stale
    fallback: [{queue: {prefer_async: true, concurrency: 1}}]  # if queue
    request_headers: {set: {X-Real-IP: {from: ip}}}            # if edits
    cache: 1h                                                  # if cache
    compress: {encodings: gzip, levels: {gzip: {{gzip_level}}}}  # if gzip
    parts: {extra: {upstream: service, path: /json}}           # if parts
  fill: {path: /fill, respond: {}, rate_limits: [per-key]}     # if fill_route
{{more_routes}}
