{{- $controller := .Values.controller }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: sandboxrun-controller
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "sandboxrun.labels" . | nindent 4 }}
spec:
  replicas: {{ $controller.replicas }}
  selector:
    matchLabels: {{- include "sandboxrun.selector" "controller" | nindent 6 }}
  template:
    metadata:
      labels: {{- include "sandboxrun.selector" "controller" | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      serviceAccountName: sandboxrun-controller
      {{- include "sandboxrun.pod" . | nindent 6 }}
      {{- include "sandboxrun.placement" $controller | nindent 6 }}
      {{- include "sandboxrun.spread" "controller" | nindent 6 }}
      containers:
        - name: controller
          {{- include "sandboxrun.container" . | nindent 10 }}
          args:
            - controller
            - --system-namespace={{ .Release.Namespace }}
            - --sandbox-namespace={{ .Values.sandboxNamespace }}
            - --lease-seconds={{ $controller.leaseSeconds }}
            - --image-pull-policy={{ .Values.image.pullPolicy }}
            {{- range .Values.image.pullSecrets }}
            - --image-pull-secret={{ . }}
            {{- end }}
            {{- with .Values.sandbox.requests.cpu }}
            - --cpu-request={{ . }}
            {{- end }}
            {{- with .Values.sandbox.requests.memory }}
            - --memory-request={{ kindIs "string" . | ternary . (int64 .) }}
            {{- end }}
            {{- if .Values.sandbox.imageVolumes }}
            - --image-volumes
            {{- end }}
            {{- range .Values.sandbox.imageVolumeClasses }}
            - {{ printf "--image-volume-class=%s" . | quote }}
            {{- end }}
            - --node-port={{ .Values.proof.nodePort }}
            {{- range .Values.proof.dnsServers }}
            - {{ printf "--dns-server=%s" . | quote }}
            {{- end }}
            - --reprove-seconds={{ .Values.proof.reproveSeconds }}
            - --warm-max-age-seconds={{ $controller.warmMaxAgeSeconds }}
            - --max-queued={{ $controller.maxQueued }}
            - --max-queued-per-namespace={{ $controller.maxQueuedPerNamespace }}
            - --status-bytes-per-minute={{ $controller.statusBytesPerMinute }}
            {{- range $controller.retiredInstallations }}
            - {{ printf "--retired-installation=%s" . | quote }}
            {{- end }}
            {{- if .Values.server.enabled }}
            - --service={{ include "sandboxrun.service" . }}
            {{- end }}
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            # This is a variable and not a flag, so that kustomize can change it as it does any image.
            - {name: SUPERVISOR_IMAGE, value: {{ include "sandboxrun.image" . | quote }}}
            - {name: MEMORY_LIMIT, valueFrom: {resourceFieldRef: {resource: limits.memory, divisor: "1"}}}
            - {name: RUST_LOG, value: {{ quote $controller.logLevel }}}
            # Without these two, the number of threads and heaps, and so the memory, would grow with the node's cores.
            - {name: TOKIO_WORKER_THREADS, value: "4"}
            - {name: MALLOC_ARENA_MAX, value: "1"}
            # This makes the allocator return each large buffer to the system when it is freed.
            - {name: MALLOC_MMAP_THRESHOLD_, value: "131072"}
            {{- with include "sandboxrun.trustEnv" . }}{{ trim . | nindent 12 }}{{ end }}
          ports: [{name: http, containerPort: 8080}]
          startupProbe: {httpGet: {path: /healthz, port: http}, periodSeconds: 1, failureThreshold: 60}
          livenessProbe: {httpGet: {path: /healthz, port: http}, timeoutSeconds: 5, failureThreshold: 6}
          readinessProbe: {httpGet: {path: /readyz, port: http}, periodSeconds: 5, timeoutSeconds: 5}
          resources: {{ toJson $controller.resources }}
      {{- with include "sandboxrun.trustSources" . }}{{ include "sandboxrun.trustVolume" . }}{{ end }}
{{- if gt (int $controller.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: sandboxrun-controller
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "sandboxrun.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "sandboxrun.selector" "controller" | nindent 6 }}
{{- end }}
