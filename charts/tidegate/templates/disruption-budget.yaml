apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "tidegate.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "tidegate.selector" . | nindent 6 }}
