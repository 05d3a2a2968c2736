{{- define "sandboxrun.monitored" -}}
name: sandboxrun
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "sandboxrun.labels" . | nindent 2 }}
  {{- with .Values.monitoring.labels }}{{ toYaml . | nindent 2 }}{{ end }}
{{- end }}
apiVersion: v1
kind: Service
metadata:
  name: sandboxrun-metrics
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "sandboxrun.selector" "controller" | nindent 4 }}
spec:
  clusterIP: None
  selector: {{- include "sandboxrun.selector" "controller" | nindent 4 }}
  ports: [{name: http, port: 8080}]
{{- $hasStore := .Values.store.enabled }}
{{- if and $hasStore (or .Values.store.metrics .Values.monitoring.serviceMonitor) }}
---
apiVersion: v1
kind: Service
metadata:
  name: sandboxrun-store-metrics
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "sandboxrun.selector" "store" | nindent 4 }}
spec:
  clusterIP: None
  # Prometheus must also see a store that never becomes ready.
  publishNotReadyAddresses: true
  selector: {{- include "sandboxrun.selector" "store" | nindent 4 }}
  ports: [{name: http, port: 9090}]
{{- end }}
{{- if .Values.monitoring.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "sandboxrun.monitored" . | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "sandboxrun.selector" "controller" | nindent 6 }}
  endpoints: [{port: http}]
{{- if $hasStore }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "sandboxrun.monitored" . | replace "\nnamespace:" "-store\nnamespace:" | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "sandboxrun.selector" "store" | nindent 6 }}
  endpoints: [{port: http}]
{{- end }}
{{- end }}
{{- if .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "sandboxrun.monitored" . | nindent 2 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | trim | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "sandboxrun.monitored" . | nindent 2 }}
    grafana_dashboard: "1"
data:
  sandboxrun.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
