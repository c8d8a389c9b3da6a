listen: 127.0.0.1:$port
admin:
  listen: 127.0.0.1:$admin_port
workers: 1

upstreams:
  service:
    servers: [$servers]
    $protection

routes:
  other: {prefix: $other_route, upstream: service}
  all: {prefix: /, upstream: service}
