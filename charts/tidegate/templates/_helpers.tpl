{{- define "tidegate.name" -}}
{{ ternary .Release.Name (printf "%s-tidegate" .Release.Name) (contains "tidegate" .Release.Name) | trunc 63 | trimSuffix "-" }}
{{- end }}

{{/* For objects outside the release's namespace. Another namespace may have a release of the same name. */}}
{{- define "tidegate.globalName" -}}
{{ .Release.Namespace }}:{{ include "tidegate.name" . }}
{{- end }}

{{- define "tidegate.selector" -}}
app.kubernetes.io/name: tidegate
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "tidegate.labels" -}}
{{ include "tidegate.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "tidegate.metadata" -}}
name: {{ include "tidegate.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels: {{- include "tidegate.labels" . | nindent 2 }}
{{- end }}

{{/* Not empty if Gateways listen on the ports of the chart's Service. */}}
{{- define "tidegate.gatewaysShareService" -}}
{{- with .Values.gatewayAPI }}{{ if and .enabled (not .services) (not .addresses) }}true{{ end }}{{ end }}
{{- end }}
