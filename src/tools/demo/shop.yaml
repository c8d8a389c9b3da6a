# The demo's rules. Save a change and it takes effect.
listen: LISTEN
admin: {listen: "ADMIN"}
state_dir: state
forecast: {step: 2s, lead: 20s}

upstreams:
  # It can do about 100 requests a second, but nobody has told the gateway that.
  catalog: {servers: CATALOG, timeout: 2s, concurrency: {limit: adaptive, max: 20}}
  reviews: {servers: REVIEWS, timeout: 1s}
  users: {servers: USERS, timeout: 1s}
  orders: {servers: ORDERS, timeout: 1s, idempotency_keys: true}
  search-v1: {servers: OLD_SEARCH, timeout: 1s}
  search-v2: {servers: NEW_SEARCH, timeout: 1s}

rate_limits:
  per-shopper: {rate: 5/s, key: header:X-Shopper}
  payments: {algorithm: leaky_bucket, rate: 20/s}

circuit_breakers:
  users: {failure_threshold: 5, success_threshold: 3, timeout: 4s}
  orders: {failure_threshold: 3, timeout: 4s}

flags:
  no-profiles: {enabled: false}
  no-reviews: {when: {shedding: catalog}}

routes:
  products:
    prefix: /products
    upstream: catalog
    rate_limits: per-shopper
    parts:
      reviews: {upstream: reviews, timeout: 200ms, degrade_on: no-reviews}
    fallback:
      - stale: 10m
  cart: {path: /cart, upstream: catalog, priority: critical}
  suggestions: {path: /suggestions, upstream: catalog, priority: low}
  profile:
    path: /users/{id}
    upstream: users
    degrade_on: no-profiles
    fallback:
      - respond: {json: {name: Unknown User}}
  search:
    path: /search
    upstream: search-v1
    canary: {upstream: search-v2, steps: [25%, 50%], every: 1m}
    fallback:
      - upstream: search-v1
  checkout:
    prefix: /orders
    methods: POST
    upstream: orders
    priority: critical
    rate_limits: payments
    fallback:
      - queue: {json: {status: pending}}
