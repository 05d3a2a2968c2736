{{- if and .Values.server.enabled .Values.server.gke }}
{{- $server := .Values.server }}
{{- $metadata := include "sandboxrun.metadata" (list . "server") }}
{{- /* GKE's load balancers otherwise end every request after 30 s, even one that is still sending. */}}
{{- $seconds := 86400 }}
{{- if $server.ingress.host }}
---
apiVersion: cloud.google.com/v1
kind: BackendConfig
metadata: {{- $metadata | nindent 2 }}
spec:
  timeoutSec: {{ $seconds }}
{{- end }}
{{- if $server.httpRoute.parentRefs }}
---
apiVersion: networking.gke.io/v1
kind: GCPBackendPolicy
metadata: {{- $metadata | nindent 2 }}
spec:
  targetRef: {group: "", kind: Service, name: sandboxrun-server}
  default: {timeoutSec: {{ $seconds }}}
{{- end }}
{{- end }}
