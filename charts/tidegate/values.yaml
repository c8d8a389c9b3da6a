image:
  # Build the image with the repository's Dockerfile, and push it to a registry of yours.
  repository: tidegate
  # By default, the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# With null, an autoscaler can own the number.
replicas: 2

gatewayAPI:
  # Install the Gateway API's CRDs first.
  enabled: true
  # The chart creates this GatewayClass.
  className: tidegate
  # Each Gateway gets a Service of this type, and so an address of its own. With "", Gateways share the chart's Service.
  services: LoadBalancer
  # For `hostNetwork`: a pool of addresses that reach the node, such as [192.0.2.0/28]. Each Gateway listens on one.
  addresses: []

ingress:
  enabled: false
  # The chart creates this IngressClass, unless `createClass` is false.
  className: tidegate
  createClass: true

# The namespaces to watch. The gateway gets no access to any other. By default, all of them.
namespaces: []

# The Service of the gateway's pods. It carries the traffic of Ingresses, and of Gateways that have no Service of their own.
service:
  # By default LoadBalancer if it carries traffic, and otherwise ClusterIP.
  type: ""
  annotations: {}
  # Local keeps the client's address, which limits are keyed by.
  externalTrafficPolicy: Local

# Keys for tidegate.yaml, such as `rate_limits` or `trusted_proxies`. They are merged over those that the chart writes.
# Running pods load a change without a restart, except to `workers`.
config:
  workers: 2
  state_dir: /var/lib/tidegate
  # A pod that is told to stop still gets new connections until every node and load balancer has heard.
  drain_delay: 10s
  drain_timeout: 25s
# Keep it longer than drain_delay and drain_timeout together.
terminationGracePeriodSeconds: 40

# Put secrets here, and write `${NAME}` in `config`.
env: []
envFrom: []
volumes: []
volumeMounts: []

resources:
  requests: {cpu: 500m, memory: 256Mi}
  limits: {memory: 256Mi}

# Runs the pods in their nodes' networks, as root with only the capability to listen on ports below 1024.
hostNetwork: false
podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
