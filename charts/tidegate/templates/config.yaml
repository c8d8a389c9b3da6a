{{- $gatewayAPI := .Values.gatewayAPI }}
{{- if not (or $gatewayAPI.enabled .Values.ingress.enabled) }}
  {{- fail "set gatewayAPI.enabled, ingress.enabled or both" }}
{{- end }}
{{- if and .Values.ingress.enabled (include "tidegate.gatewaysShareService" .) }}
  {{- fail "Ingresses use the ports of the chart's Service, so Gateways need gatewayAPI.services or gatewayAPI.addresses" }}
{{- end }}
{{- if and $gatewayAPI.addresses (not .Values.hostNetwork) }}
  {{- fail "gatewayAPI.addresses needs hostNetwork" }}
{{- end }}

{{- $kubernetes := dict "publish_service" (printf "%s/%s" .Release.Namespace (include "tidegate.name" .)) }}
{{- $config := dict "admin" (dict "listen" "0.0.0.0:9901") "kubernetes" $kubernetes }}
{{- with .Values.namespaces }}
  {{- $_ := set $kubernetes "namespaces" . }}
{{- end }}
{{- if $gatewayAPI.enabled }}
  {{- $_ := set $kubernetes "gateway_class" $gatewayAPI.className }}
  {{- with $gatewayAPI.services }}
    {{- $_ := set $kubernetes "gateway_services" . }}
  {{- end }}
  {{- with $gatewayAPI.addresses }}
    {{- $_ := set $kubernetes "gateway_addresses" . }}
  {{- end }}
{{- end }}
{{- if .Values.ingress.enabled }}
  {{- $_ := set $kubernetes "ingress_class" .Values.ingress.className }}
  {{- $_ := set $config "listen" (list "0.0.0.0:8080" (dict "address" "0.0.0.0:8443" "tls" "kubernetes")) }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "tidegate.metadata" . | nindent 2 }}
data:
  tidegate.yaml: | {{- mergeOverwrite $config (deepCopy .Values.config) | toYaml | nindent 4 }}
