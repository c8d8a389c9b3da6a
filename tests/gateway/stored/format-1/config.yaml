# Release 0.1.0 ran on this config, and stored what is in state/, redis.txt and consul.jsonl. Its clock was a century
# ahead, so that nothing in state/ grows too old. The caller `alice` made one request to each leaky bucket's route,
# and three to the route of each other shared limit.
state_dir: state
forecast: {step: 1s}
rules_from: [consul: {url: 'CONSUL_URL', key: rules}]
stores:
  redis: {redis: 'REDIS_URL', timeout: 20s}
  consul: {consul: 'CONSUL_URL', timeout: 20s}
flags: {closed: {enabled: false}}
circuit_breakers: {app: {}}
rate_limits:
  changed: {rate: 20/day}
  redis_token_bucket: {store: redis, algorithm: token_bucket, rate: 10/day, burst: 10, key: header:K}
  redis_leaky_bucket: {store: redis, algorithm: leaky_bucket, rate: 10/day, burst: 1, key: header:K}
  redis_fixed_window: {store: redis, algorithm: fixed_window, rate: 10/day, key: header:K}
  redis_sliding_window: {store: redis, algorithm: sliding_window, rate: 10/day, key: header:K}
  consul_token_bucket: {store: consul, algorithm: token_bucket, rate: 10/day, burst: 10, key: header:K}
  consul_leaky_bucket: {store: consul, algorithm: leaky_bucket, rate: 10/day, burst: 1, key: header:K}
  consul_fixed_window: {store: consul, algorithm: fixed_window, rate: 10/day, key: header:K}
  consul_sliding_window: {store: consul, algorithm: sliding_window, rate: 10/day, key: header:K}
routes:
  changed: {path: /changed, respond: {}, rate_limits: changed}
  redis_token_bucket: {path: /redis/token_bucket, respond: {}, rate_limits: redis_token_bucket}
  redis_leaky_bucket: {path: /redis/leaky_bucket, respond: {}, rate_limits: redis_leaky_bucket}
  redis_fixed_window: {path: /redis/fixed_window, respond: {}, rate_limits: redis_fixed_window}
  redis_sliding_window: {path: /redis/sliding_window, respond: {}, rate_limits: redis_sliding_window}
  consul_token_bucket: {path: /consul/token_bucket, respond: {}, rate_limits: consul_token_bucket}
  consul_leaky_bucket: {path: /consul/leaky_bucket, respond: {}, rate_limits: consul_leaky_bucket}
  consul_fixed_window: {path: /consul/fixed_window, respond: {}, rate_limits: consul_fixed_window}
  consul_sliding_window: {path: /consul/sliding_window, respond: {}, rate_limits: consul_sliding_window}
