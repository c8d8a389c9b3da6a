{{- if .Values.gatewayAPI.enabled }}
---
apiVersion: gateway.networking.k8s.io/v1
kind: GatewayClass
metadata:
  name: {{ .Values.gatewayAPI.className | quote }}
  labels: {{- include "tidegate.labels" . | nindent 4 }}
spec:
  controllerName: tidegate/{{ .Values.gatewayAPI.className }}
{{- end }}
{{- if and .Values.ingress.enabled .Values.ingress.createClass }}
---
apiVersion: networking.k8s.io/v1
kind: IngressClass
metadata:
  name: {{ .Values.ingress.className | quote }}
  labels: {{- include "tidegate.labels" . | nindent 4 }}
spec:
  controller: tidegate/ingress-controller
{{- end }}
