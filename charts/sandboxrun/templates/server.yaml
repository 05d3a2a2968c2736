{{- if .Values.server.enabled }}
{{- $server := .Values.server }}
{{- $metadata := include "sandboxrun.metadata" (list . "server") }}
{{- $accounts := list }}
{{- range $agent := .Values.agents }}
{{- range .serviceAccounts }}{{ $accounts = append $accounts (printf "%s/%s" $agent.namespace .) }}{{ end }}
{{- end }}
{{- if and $server.oidc.issuer (not $server.publicUrl) }}
{{- fail "server.oidc.issuer needs server.publicUrl, the URL at which callers reach the service" }}
{{- end }}
{{- range $server.oidc.mappings }}
{{- if not (has (printf "%s/%s" .namespace .serviceAccount) $accounts) }}
{{- fail (printf "server.oidc.mappings names %s/%s: list that service account in agents" .namespace .serviceAccount) }}
{{- end }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- $metadata | nindent 2 }}
spec:
  replicas: {{ $server.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  selector:
    matchLabels: {{- include "sandboxrun.selector" "server" | nindent 6 }}
  template:
    metadata:
      labels: {{- include "sandboxrun.selector" "server" | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      serviceAccountName: sandboxrun-server
      {{- include "sandboxrun.pod" . | nindent 6 }}
      {{- include "sandboxrun.placement" $server | nindent 6 }}
      {{- include "sandboxrun.spread" "server" | nindent 6 }}
      containers:
        - name: server
          {{- include "sandboxrun.container" . | nindent 10 }}
          args:
            - serve
            - --requests-per-second={{ int64 $server.limits.requestsPerSecond }}
            - --open-requests={{ int64 $server.limits.openRequests }}
            {{- range $accounts }}
            - {{ printf "--agent=%s" . | quote }}
            {{- end }}
            {{- range $server.allowedOrigins }}
            - {{ printf "--allowed-origin=%s" . | quote }}
            {{- end }}
            {{- range $flag, $value := dict "public-url" $server.publicUrl "oidc-issuer" $server.oidc.issuer "oidc-audience" $server.oidc.audience }}
            {{- if $value }}
            - {{ printf "--%s=%s" $flag $value | quote }}
            {{- end }}
            {{- end }}
            {{- range $server.oidc.scopes }}
            - {{ printf "--oidc-scope=%s" . | quote }}
            {{- end }}
            {{- range $server.oidc.mappings }}
            - {{ printf "--oidc-mapping=%s" (toJson .) | quote }}
            {{- end }}
            {{- if $server.tlsSecretName }}
            - --tls=/etc/sandboxrun
            {{- end }}
          env:
            - {name: MEMORY_LIMIT, valueFrom: {resourceFieldRef: {resource: limits.memory, divisor: "1"}}}
            # Without these two, the number of threads and heaps, and so the memory, would grow with the node's cores.
            - {name: TOKIO_WORKER_THREADS, value: "4"}
            - {name: MALLOC_ARENA_MAX, value: "1"}
            - {name: MALLOC_MMAP_THRESHOLD_, value: "131072"}
            {{- with include "sandboxrun.trustEnv" . }}{{ trim . | nindent 12 }}{{ end }}
          ports: [{name: http, containerPort: 8080}]
          {{- $health := dict "path" "/healthz" "port" "http" "scheme" (empty $server.tlsSecretName | ternary "HTTP" "HTTPS") | toJson }}
          startupProbe: {httpGet: {{ $health }}, periodSeconds: 1, timeoutSeconds: 5, failureThreshold: 60}
          livenessProbe: {httpGet: {{ $health }}, timeoutSeconds: 5, failureThreshold: 6}
          readinessProbe: {httpGet: {{ $health }}, periodSeconds: 2, timeoutSeconds: 5}
          lifecycle:
            # Nodes still send new connections here for a moment after the pod's deletion begins.
            preStop:
              sleep: {seconds: 3}
          resources: {{ toJson $server.resources }}
      {{- $sources := include "sandboxrun.trustSources" . }}
      {{- with $server.tlsSecretName }}{{ $sources = printf "%s\n- secret: {name: %q}" $sources . }}{{ end }}
      {{- with $sources }}{{ include "sandboxrun.trustVolume" . }}{{ end }}
---
apiVersion: v1
kind: Service
metadata: {{- $metadata | nindent 2 }}
  {{- $annotations := dict }}
  {{- if and $server.gke $server.ingress.host }}
  {{- /* GKE's Ingress reaches a ClusterIP Service only through a network endpoint group, and ignores appProtocol. */}}
  {{- $_ := set $annotations "cloud.google.com/neg" (dict "ingress" true | toJson) }}
  {{- $_ := set $annotations "cloud.google.com/backend-config" (dict "default" "sandboxrun-server" | toJson) }}
  {{- if $server.tlsSecretName }}{{ $_ := set $annotations "cloud.google.com/app-protocols" (dict "http" "HTTPS" | toJson) }}{{ end }}
  {{- end }}
  {{- with mergeOverwrite $annotations ($server.serviceAnnotations | default dict) }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  selector: {{- include "sandboxrun.selector" "server" | nindent 4 }}
  ports:
    - {name: http, port: 8080, appProtocol: {{ empty $server.tlsSecretName | ternary "http" "https" }}}
{{- if gt (int $server.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- $metadata | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "sandboxrun.selector" "server" | nindent 6 }}
{{- end }}
{{- end }}
