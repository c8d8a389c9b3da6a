{{- $carriesTraffic := or .Values.ingress.enabled (include "tidegate.gatewaysShareService" .) }}
{{- $type := .Values.service.type | default (ternary "ClusterIP" "LoadBalancer" (empty $carriesTraffic)) }}
apiVersion: v1
kind: Service
metadata: {{- include "tidegate.metadata" . | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  type: {{ $type }}
  {{- if ne $type "ClusterIP" }}
  externalTrafficPolicy: {{ .Values.service.externalTrafficPolicy }}
  {{- end }}
  selector: {{- include "tidegate.selector" . | nindent 4 }}
  ports:
    - {name: http, port: 80, targetPort: 8080}
    - {name: https, port: 443, targetPort: 8443}
