apiVersion: apps/v1
kind: Deployment
metadata: {{- include "tidegate.metadata" . | nindent 2 }}
spec:
  {{- if not (kindIs "invalid" .Values.replicas) }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  selector:
    matchLabels: {{- include "tidegate.selector" . | nindent 6 }}
  strategy:
    {{- if .Values.hostNetwork }}
    # Two pods cannot listen on one node's ports.
    rollingUpdate: {maxUnavailable: 1, maxSurge: 0}
    {{- else }}
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
    {{- end }}
  template:
    metadata:
      labels: {{- merge (include "tidegate.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      {{- $scraping := dict "prometheus.io/scrape" "true" "prometheus.io/port" "9901" }}
      annotations: {{- mergeOverwrite $scraping .Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ include "tidegate.name" . }}
      terminationGracePeriodSeconds: {{ .Values.terminationGracePeriodSeconds }}
      {{- if .Values.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      securityContext:
        {{- if .Values.hostNetwork }}
        # Kubernetes gives an added capability to root only.
        runAsUser: 0
        {{- else }}
        runAsNonRoot: true
        {{- end }}
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "tidegate.selector" . | nindent 14 }}
      {{- range $key := list "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $.Values $key }}
      {{ $key }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      containers:
        - name: tidegate
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          ports:
            - {name: admin, containerPort: 9901}
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            timeoutSeconds: 5
            failureThreshold: 6
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              {{- if .Values.hostNetwork }}
              add: [NET_BIND_SERVICE]
              {{- end }}
          {{- range $key := list "env" "envFrom" "resources" }}
          {{- with get $.Values $key }}
          {{ $key }}: {{ toJson . }}
          {{- end }}
          {{- end }}
          volumeMounts:
            - {name: config, mountPath: /etc/tidegate, readOnly: true}
            - {name: state, mountPath: /var/lib/tidegate}
            {{- range .Values.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - name: config
          configMap:
            name: {{ include "tidegate.name" . }}
        - name: state
          emptyDir: {}
        {{- range .Values.volumes }}
        - {{ toJson . }}
        {{- end }}
