workers: 2
admin: {listen: 127.0.0.1:9901}
kubernetes:
  gateway_class: tidegate
  gateway_addresses: [10.99.0.0/24]
  gateway_services: ClusterIP
