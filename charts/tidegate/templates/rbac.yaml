{{/* What the gateway may do in each namespace that it watches. */}}
{{- define "tidegate.namespacedRules" -}}
- {apiGroups: [""], resources: [services, secrets], verbs: [list, watch]}
- {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
{{- if .Values.ingress.enabled }}
- {apiGroups: [networking.k8s.io], resources: [ingresses], verbs: [list, watch]}
- {apiGroups: [networking.k8s.io], resources: [ingresses/status], verbs: [patch]}
- {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}
{{- end }}
{{- if .Values.gatewayAPI.enabled }}
- apiGroups: [gateway.networking.k8s.io]
  resources: [gateways, listenersets, httproutes, grpcroutes, backendtlspolicies, referencegrants]
  verbs: [list, watch]
- apiGroups: [gateway.networking.k8s.io]
  resources: [gateways/status, listenersets/status, httproutes/status, grpcroutes/status, backendtlspolicies/status]
  verbs: [patch]
- {apiGroups: [tidegate.dev], resources: [trafficpolicies], verbs: [list, watch]}
- {apiGroups: [tidegate.dev], resources: [trafficpolicies/status], verbs: [patch]}
# They hold the certificates of authorities.
- {apiGroups: [""], resources: [configmaps], verbs: [list, watch]}
{{- if .Values.gatewayAPI.services }}
- {apiGroups: [""], resources: [services], verbs: [create, patch]}
- {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [create, patch]}
{{- end }}
{{- end }}
{{- end }}

{{/* Writes a role with `rules`, and binds it to the gateway. With no `namespace`, it is for the whole cluster. */}}
{{- define "tidegate.role" }}
{{- $kind := ternary "ClusterRole" "Role" (empty .namespace) }}
{{- $metadata := dict "name" .name "labels" (include "tidegate.labels" .chart | fromYaml) }}
{{- with .namespace }}{{ $_ := set $metadata "namespace" . }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{- toYaml $metadata | nindent 2 }}
rules: {{- .rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ .name | quote }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "tidegate.name" .chart }}, namespace: {{ .chart.Release.Namespace | quote }}}
{{- end }}

{{- define "tidegate.classRules" -}}
- {apiGroups: [gateway.networking.k8s.io], resources: [gatewayclasses], verbs: [list, watch]}
- {apiGroups: [gateway.networking.k8s.io], resources: [gatewayclasses/status], verbs: [patch]}
# A Gateway may select namespaces by their labels.
- {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
{{- end }}

{{/* What it may do in its own namespace. */}}
{{- define "tidegate.ownRules" -}}
- {apiGroups: [""], resources: [services], resourceNames: [{{ include "tidegate.name" . }}], verbs: [get]}
{{- if .Values.gatewayAPI.enabled }}
- {apiGroups: [""], resources: [services], verbs: [list, watch]}
- {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
# The replica that holds the lease writes status.
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [tidegate-{{ .Values.gatewayAPI.className }}]
  verbs: [get, update]
{{- end }}
{{- end -}}

apiVersion: v1
kind: ServiceAccount
metadata: {{- include "tidegate.metadata" . | nindent 2 }}

{{- $global := include "tidegate.globalName" . }}
{{- $rules := include "tidegate.ownRules" . }}
{{- include "tidegate.role" (dict "chart" . "name" (include "tidegate.name" .) "namespace" .Release.Namespace "rules" $rules) }}

{{- $rules = include "tidegate.namespacedRules" . }}
{{- range $namespace := .Values.namespaces | uniq | default (list "") }}
  {{- include "tidegate.role" (dict "chart" $ "name" $global "namespace" $namespace "rules" $rules) }}
{{- end }}

{{- if .Values.gatewayAPI.enabled }}
  {{- include "tidegate.role" (dict "chart" . "name" (print $global ":class") "rules" (include "tidegate.classRules" .)) }}
{{- end }}
