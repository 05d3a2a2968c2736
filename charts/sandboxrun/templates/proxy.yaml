{{- if .Values.proxy.enabled }}
{{- $proxy := .Values.proxy }}
{{- $upstream := $proxy.upstream }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: sandboxrun-proxy
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "sandboxrun.labels" . | nindent 4 }}
spec:
  replicas: {{ $proxy.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  selector:
    matchLabels: {{- include "sandboxrun.selector" "proxy" | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "sandboxrun.selector" "proxy" | nindent 8 }}
        # A mesh's sidecar would hide the address by which the proxy knows a run.
        {{- include "sandboxrun.noMeshLabels" . | nindent 8 }}
      annotations: {{ include "sandboxrun.noMeshAnnotations" . }}
    spec:
      serviceAccountName: sandboxrun-proxy
      {{- include "sandboxrun.pod" . | nindent 6 }}
      {{- include "sandboxrun.placement" $proxy | nindent 6 }}
      {{- include "sandboxrun.spread" "proxy" | nindent 6 }}
      {{- with $proxy.nameservers }}
      dnsPolicy: None
      dnsConfig:
        nameservers: {{ toJson . }}
      {{- end }}
      containers:
        - name: proxy
          {{- include "sandboxrun.container" . | nindent 10 }}
          args:
            - proxy
            - --sandbox-namespace={{ .Values.sandboxNamespace }}
            {{- range $proxy.clusterRanges }}
            - --cluster-range={{ . }}
            {{- end }}
            {{- range $proxy.blockedRanges }}
            - --blocked-range={{ . }}
            {{- end }}
            {{- with $upstream.url }}
            - --upstream-proxy={{ . }}
            {{- if $upstream.resolvesNames }}
            - --upstream-resolves-names
            {{- end }}
            {{- end }}
          env:
            # Without these two, the number of threads and heaps, and so the memory, would grow with the node's cores.
            - {name: TOKIO_WORKER_THREADS, value: "2"}
            - {name: MALLOC_ARENA_MAX, value: "2"}
            {{- with .Values.caBundle }}
            {{- include "sandboxrun.caEnv" . | nindent 12 }}
            {{- end }}
            {{- with $upstream.secretName }}
            - {name: UPSTREAM_USERNAME, valueFrom: {secretKeyRef: {name: {{ quote . }}, key: username}}}
            - {name: UPSTREAM_PASSWORD, valueFrom: {secretKeyRef: {name: {{ quote . }}, key: password}}}
            {{- end }}
          ports:
            - {name: proxy, containerPort: 3128}
            - {name: control, containerPort: 3129}
          readinessProbe:
            httpGet: {path: /healthz, port: control}
            periodSeconds: 2
            timeoutSeconds: 5
          lifecycle:
            # Nodes still send new connections here for a moment after the pod's deletion begins.
            preStop:
              sleep: {seconds: 3}
          resources: {{ toJson $proxy.resources }}
      {{- if .Values.caBundle }}
          volumeMounts: [{name: ca, mountPath: /etc/sandboxrun/ca, readOnly: true}]
      volumes: [{name: ca, configMap: {name: sandboxrun-ca-bundle}}]
      {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: sandboxrun-proxy
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "sandboxrun.labels" . | nindent 4 }}
spec:
  # Sandboxes have IPv4 only.
  ipFamilies: [IPv4]
  # Each replica counts a run's limits by itself.
  sessionAffinity: ClientIP
  selector: {{- include "sandboxrun.selector" "proxy" | nindent 4 }}
  ports:
    - {name: proxy, port: 3128}
{{- end }}
