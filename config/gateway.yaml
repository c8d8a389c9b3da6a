# Guards two services on this machine. Point the servers at yours, then:
#   tidegate run -c config/gateway.yaml
# Save a change and it takes effect. docs/reference.md lists every key.
listen: 127.0.0.1:8080
admin: {listen: 127.0.0.1:9901}

upstreams:
  user-service:
    servers: ["${USER_SERVICE:-http://127.0.0.1:8001}"]
    timeout: 2s
    retries: 1
  order-service:
    servers: ["${ORDER_SERVICE:-http://127.0.0.1:8002}"]
    timeout: 10s

rate_limits:
  everyone: {rate: 5000/s}
  per-client: {algorithm: sliding_window, rate: 600/min, key: header:X-Api-Key}
  payments: {algorithm: leaky_bucket, rate: 2000/s, burst: 500}

circuit_breakers:
  user-service:
    failure_threshold: 5
    success_threshold: 3
    timeout: 60s
    error_rate_threshold: 0.5
  order-service:
    failure_threshold: 3
    success_threshold: 2
    timeout: 30s
    response_time_threshold: 5s

flags:
  no-profiles: {enabled: false}

defaults:
  rate_limits: [everyone]

routes:
  profile:
    path: /users/{id}
    methods: [GET]
    upstream: user-service
    rate_limits: [per-client]
    degrade_on: no-profiles
    fallback:
      - respond: {json: {name: Unknown User}}
  checkout:
    prefix: /orders
    upstream: order-service
    rate_limits: [payments]
  rest:
    prefix: /
    upstream: user-service
    rate_limits: [per-client]
