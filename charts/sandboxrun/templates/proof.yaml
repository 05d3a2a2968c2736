# A sandbox must fail to reach the canary while the control pod, on the same node but allowed out, succeeds.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: sandboxrun-canary
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "sandboxrun.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.proof.replicas }}
  selector:
    matchLabels: {{- include "sandboxrun.selector" "canary" | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "sandboxrun.selector" "canary" | nindent 8 }}
        {{- include "sandboxrun.noMeshLabels" . | nindent 8 }}
      annotations: {{ include "sandboxrun.noMeshAnnotations" . }}
    spec:
      automountServiceAccountToken: false
      {{- include "sandboxrun.pod" . | nindent 6 }}
      {{- include "sandboxrun.placement" .Values.controller | nindent 6 }}
      {{- include "sandboxrun.spread" "canary" | nindent 6 }}
      containers:
        - name: canary
          {{- include "sandboxrun.container" . | nindent 10 }}
          args: [canary, --port=8080]
          env: [{name: TOKIO_WORKER_THREADS, value: "1"}]
          startupProbe: {tcpSocket: {port: 8080}, periodSeconds: 1, failureThreshold: 60}
          readinessProbe: {tcpSocket: {port: 8080}, timeoutSeconds: 5}
          resources:
            requests: {cpu: 10m, memory: 16Mi}
            limits: {memory: 64Mi}
---
# Nothing connects to this Service. The controller reads the canary pods' addresses from its EndpointSlices. Those also
# inherit the label that gives the node firewall's port. Without that label, no code gets sockets.
apiVersion: v1
kind: Service
metadata:
  name: sandboxrun-canary
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "sandboxrun.labels" . | nindent 4 }}
    {{- if include "sandboxrun.hasFirewall" . }}
    sandboxrun.dev/firewall: {{ .Values.proof.firewall.port | quote }}
    {{- else if eq .Values.proof.firewall.mode "never" }}
    sandboxrun.dev/firewall: never
    {{- end }}
spec:
  ipFamilyPolicy: PreferDualStack
  selector: {{- include "sandboxrun.selector" "canary" | nindent 4 }}
  ports: [{port: 8080}]
---
# The canary admits every pod, so a sandbox that fails to reach it was stopped by its own NetworkPolicy.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: sandboxrun-canary
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "sandboxrun.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "sandboxrun.selector" "canary" | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{protocol: TCP, port: 8080}]
---
# Autoscalers do not count a DaemonSet's pods, so the control pod does not keep an empty node from being removed.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: sandboxrun-control
  namespace: {{ .Values.sandboxNamespace | quote }}
  labels: {{- include "sandboxrun.labels" . | nindent 4 }}
spec:
  # The old pod serves until the new one runs, so an upgrade delays no proof.
  updateStrategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 25%, maxUnavailable: 0}}
  selector:
    matchLabels: {{- include "sandboxrun.selector" "control" | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "sandboxrun.selector" "control" | nindent 8 }}
        {{- include "sandboxrun.noMeshLabels" . | nindent 8 }}
        sandboxrun.dev/role: control
      annotations: {{ include "sandboxrun.noMeshAnnotations" . }}
    spec:
      serviceAccountName: sandbox
      {{- include "sandboxrun.pod" . | nindent 6 }}
      {{- include "sandboxrun.sandboxNodes" . | nindent 6 }}
      containers:
        - name: sandbox
          {{- include "sandboxrun.container" . | nindent 10 }}
          command: [/sandboxrun/supervisor, serve]
          resources:
            requests: {cpu: 10m, memory: 16Mi}
            limits: {cpu: 500m, memory: 64Mi}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: allow-control
  namespace: {{ .Values.sandboxNamespace | quote }}
  labels: {{- include "sandboxrun.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels:
      sandboxrun.dev/role: control
  policyTypes: [Egress]
  # The control pod shows what a pod with an open network can reach. It runs only the supervisor's probes.
  egress: [{}]
