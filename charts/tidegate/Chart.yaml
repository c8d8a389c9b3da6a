apiVersion: v2
name: tidegate
description: An API gateway that serves the Gateway API and Ingresses, and sheds load by priority
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.29.0-0"
