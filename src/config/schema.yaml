# The config's JSON Schema, which a test compares with the keys that the reader knows.
# Any value may be `${NAME}` and choices ignore letter case, so values are left to `tidegate check`.
$schema: http://json-schema.org/draft-07/schema#
title: Tidegate's config
x-anchors:
  - &text {type: [string, number, boolean, "null"]}
  - &texts {type: [string, number, array, "null"], items: *text}
  - &number {type: [number, string, "null"]}
  - &boolean {type: [boolean, string, "null"]}
  - &duration {type: [string, "null"], examples: [500ms, 30s, 5m]}
  - &share {type: [number, string, "null"], examples: [0.5, 50%]}
  - &size {type: [number, string, "null"], examples: [512kB, 10MB]}
  - &rate {type: [string, number, "null"], examples: [100/s, 600/min, 10000/day]}
  - &key
    type: [string, array, "null"]
    items: *text
    examples: [ip, route, method, host, "header:N", "query:N", "cookie:N", "param:N", "jwt:N", "json:N", "form:N"]
  - &map [object, "null"]
  - &map-or-text [object, string, number, boolean, "null"]
  - &one-or-many [object, array, string, number, "null"]
  - &section {type: *map, additionalProperties: false}
  - &headers {type: *map, additionalProperties: *texts}
  - &header-edits {<<: *section, properties: {set: *headers, remove: *texts}}
  - &client-tls {<<: *section, properties: {ca: *text, cert: *text, key: *text, server_name: *text}}
  - &certificate {type: *map-or-text, additionalProperties: false, properties: {cert: *text, key: *text}}
  - &listener
    type: *map-or-text
    additionalProperties: false
    properties:
      address: *text
      tls: {<<: *certificate, type: *one-or-many, items: *certificate, description: "Certificates, or `kubernetes`"}
      client_ca: *text
      client_cert: {<<: *text, examples: [required, optional]}
      proxy_protocol: *boolean
  - &listen {<<: *listener, type: *one-or-many, items: *listener, description: "An address, or a list of them"}
  - &concurrency
    description: Requests in flight at once, or `adaptive`
    type: *map-or-text
    additionalProperties: false
    properties: {limit: *number, min: *number, max: *number, max_wait: *duration, fair_by: *key}
  - &respond
    <<: *section
    description: A fixed answer
    properties: {status: *number, headers: *headers, json: {}, body: *text, file: *text}
  - &server {type: *map-or-text, additionalProperties: false, properties: {url: *text, weight: *number}}
  - &step
    <<: *section
    examples: [{upstream: spare}, {stale: 10m}, {respond: {status: 200}}, {queue: {}}]
    properties:
      upstream: *text
      path: *text
      respond: *respond
      ignore_headers: *texts
      stale:
        description: The last good answer, up to this old
        type: *map-or-text
        additionalProperties: false
        properties: {max_age: *duration, ignore_headers: *texts}
      queue:
        <<: *section
        description: Accept a write now, and deliver it later
        properties: {json: {}, max_age: *duration, max_requests: *number, concurrency: *number, prefer_async: *boolean}
  - &format {<<: *text, examples: [tidegate, sentinel_flow, sentinel_gateway_flow, sentinel_degrade]}
  - &source
    <<: *section
    properties:
      consul:
        <<: *section
        examples: [{url: "http://127.0.0.1:8500", key: tidegate/rules}]
        properties: {url: *text, key: *text, token: *text, tls: *client-tls, format: *format}
      nacos:
        <<: *section
        properties:
          url: *text
          data_id: *text
          group: *text
          namespace: *text
          username: *text
          password: *text
          tls: *client-tls
          format: *format
  - &receiver {<<: *section, properties: {webhook: *text, alertmanager: *text, headers: *headers, tls: *client-tls}}
type: object
additionalProperties: false
patternProperties: {^x-: {}}
examples: [{state_dir: state}]
properties:
  listen: *listen
  admin: {<<: *section, description: The admin port, properties: {listen: *text, token: *text}}
  workers: *number
  state_dir: {<<: *text, description: "Where the queue, overrides and traffic history are kept"}
  drain_delay: {<<: *duration, description: How long it goes on accepting after SIGTERM}
  drain_timeout: {<<: *duration, description: How long requests in flight then have}
  trusted_proxies: {<<: *texts, description: Networks whose X-Forwarded-For is believed}
  trusted_hops: {type: integer, minimum: 0, maximum: 100, description: How many addresses at the end of X-Forwarded-For are believed at most}
  access_log: {<<: *text, examples: ["off", stdout]}
  request_id: *boolean
  rate_limit_headers: {<<: *text, examples: [ietf, x-ratelimit, "off"]}
  dns_servers: *texts
  clients:
    <<: *section
    properties:
      max_connections: *number
      max_header_size: *size
      max_streams: *number
      preserve_header_case: *boolean
      header_timeout: *duration
      body_timeout: *duration
      send_timeout: *duration
      idle_timeout: *duration
  stale_cache: {<<: *section, properties: {max_size: *size, max_entry_size: *size}}
  forecast: {type: *map-or-text, additionalProperties: false, properties: {step: *duration, lead: *duration}}
  jwt:
    <<: *section
    description: How tokens are verified
    properties:
      jwks_url: *text
      jwks_refresh: *duration
      secret: *texts
      public_key: *texts
      issuer: *texts
      audience: *texts
      cookie: *text
      tls: *client-tls
  fleet: {<<: *section, properties: {store: *text, locks: *texts, name: *text}}
  rules_from: {<<: *source, type: *one-or-many, items: *source, description: Rules that are laid over this file}
  alerts: {<<: *receiver, type: *one-or-many, items: *receiver}
  rate_limit_service: {<<: *section, description: Decisions for other proxies, properties: {listen: *listen}}
  kubernetes:
    <<: *section
    description: Serve a cluster's Ingresses
    properties:
      ingress_class: *text
      namespaces: *texts
      publish_service: *text
      hosts: {type: *map, additionalProperties: *texts, description: The namespaces that may use each host}
  defaults: {<<: *section, properties: {rate_limits: *texts}}
  stores:
    description: Where counters are shared
    type: *map
    additionalProperties:
      <<: *section
      examples: [{redis: "redis://127.0.0.1:6379"}, {consul: "http://127.0.0.1:8500"}, {redis_sentinel: {master: main}}]
      properties:
        redis: *text
        redis_cluster: *texts
        redis_sentinel: {<<: *section, properties: {master: *text, sentinels: *texts}}
        consul: *text
        username: *text
        password: *text
        token: *text
        tls: *client-tls
        timeout: *duration
        prefix: *text
  upstreams:
    description: The services behind the gateway
    type: *map
    additionalProperties:
      type: *one-or-many
      items: *server
      additionalProperties: false
      properties:
        servers: {<<: *server, type: *one-or-many, items: *server}
        timeout: *duration
        connect_timeout: *duration
        idle_timeout: *duration
        retries:
          type: *map-or-text
          additionalProperties: false
          properties: {count: *number, backoff: *duration, budget: *share, per_try_timeout: *duration}
        outlier_detection: *boolean
        health_check:
          <<: *section
          properties:
            {path: *text, interval: *duration, timeout: *duration, unhealthy_after: *number, healthy_after: *number}
        balance: {<<: *text, examples: [round_robin, least_loaded, consistent_hash]}
        hash_by: *key
        slow_start: *duration
        protocol: {<<: *text, examples: [auto, http1, http2]}
        tls: *client-tls
        host: *text
        request_headers: *header-edits
        idempotency_keys: *boolean
        rate_limits: *texts
        concurrency: *concurrency
  rate_limits:
    type: *map
    additionalProperties:
      <<: *section
      properties:
        rate: *rate
        burst: *number
        algorithm: {<<: *text, examples: [token_bucket, leaky_bucket, fixed_window, sliding_window]}
        key: *key
        skip_missing_key: *boolean
        applies_to: {<<: *section, properties: {regex: *text, methods: *texts}}
        max_wait: *duration
        tiers:
          <<: *section
          properties:
            by: *key
            file: *text
            rates:
              type: *map
              additionalProperties:
                {type: *map-or-text, additionalProperties: false, properties: {rate: *rate, burst: *number}}
        exempt: *texts
        count_statuses: *texts
        shadow: {<<: *boolean, description: "Count and report, but refuse nothing"}
        warm_up: *duration
        max_keys: *number
        store: *text
        prefetch: *boolean
        shards: *number
        on_store_failure: {<<: *text, examples: [local, allow, deny]}
        scale_with_load:
          type: *map-or-text
          additionalProperties: false
          properties:
            high: *share
            low: *share
            when_high: *number
            when_low: *number
            source: {<<: *text, examples: [container, host, upstream]}
        auto_tune: {<<: *section, properties: {min: *rate, max: *rate, latency_target: *duration, shadow: *boolean}}
  in_flight_limits:
    type: *map
    additionalProperties: {<<: *section, properties: {limit: *number, key: *key, skip_missing_key: *boolean}}
  circuit_breakers:
    description: One with an upstream's name guards that upstream
    type: *map
    additionalProperties:
      <<: *section
      properties:
        failure_threshold: {<<: *number, description: Failures in a row that open it}
        error_count_threshold: *number
        error_rate_threshold: *share
        response_time_threshold: *duration
        window: *duration
        min_requests: *number
        timeout: {<<: *duration, description: Time open before a probe}
        half_open_probes: *number
        success_threshold: *number
        single_probe: *boolean
        scope: {<<: *text, examples: [upstream, route, server]}
        failure_statuses: *texts
  flags:
    description: One that is on degrades what names it in `degrade_on`
    type: *map
    additionalProperties:
      <<: *section
      properties:
        enabled: *boolean
        percent: *number
        key: *key
        hold: *duration
        when:
          <<: *section
          properties: {cpu_above: *share, memory_above: *share, breaker_open: *texts, shedding: *texts, hold: *duration}
  routes:
    description: The most specific one wins
    type: *map
    additionalProperties:
      <<: *section
      properties:
        prefix: {<<: *text, description: Matches whole segments}
        path: {<<: *text, description: "Matches exactly, with {name} and {*rest}"}
        match: {<<: *section, properties: {equals: *text, starts_with: *text, regex: *text, clients: *texts}}
        host: *texts
        methods: *texts
        strict: *boolean
        upstream: {<<: *text, description: A name or a URL}
        respond: *respond
        strip_prefix: *boolean
        replace_prefix: *text
        timeout: *duration
        cost: *number
        rate_limits: *texts
        in_flight_limits: *texts
        rate_limited_status: *number
        circuit_breaker: *text
        concurrency: *concurrency
        priority: {<<: *text, examples: [critical, normal, low]}
        fair_by: *key
        request_headers: *header-edits
        response_headers: *header-edits
        upgrades: *texts
        max_body_size: *size
        cors:
          <<: *section
          properties:
            {origins: *texts, methods: *texts, headers: *texts, expose: *texts, credentials: *boolean, max_age: *duration}
        degrade_on: *texts
        parts:
          type: *map
          additionalProperties:
            <<: *section
            properties: {upstream: *text, path: *text, timeout: *duration, degrade_on: *texts, default: {}}
        fallback: {<<: *step, type: *one-or-many, items: *step, description: Steps that are tried in order}
        fallback_when: {<<: *texts, examples: [error, timeout, breaker_open, overloaded, degraded, rate_limited]}
