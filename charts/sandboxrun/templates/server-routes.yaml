{{- if include "sandboxrun.enabled" .Values.server }}
{{- $metadata := include "sandboxrun.metadata" (list . "server") }}
{{- with .Values.server.ingress }}
{{- if .host }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {{- $metadata | nindent 2 }}
  annotations: {{ toJson .annotations }}
spec:
  {{- with .className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- if .tlsSecretName }}
  tls: [{hosts: [{{ quote .host }}], secretName: {{ quote .tlsSecretName }}}]
  {{- end }}
  rules:
    - host: {{ quote .host }}
      http:
        paths: [{path: /, pathType: Prefix, backend: {service: {name: sandboxrun-server, port: {number: 8080}}}}]
{{- end }}
{{- end }}
{{- with .Values.server.httpRoute }}
{{- if .parentRefs }}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {{- $metadata | nindent 2 }}
spec:
  parentRefs: {{ toJson .parentRefs }}
  hostnames: {{ toJson .hostnames }}
  rules:
    - backendRefs: [{name: sandboxrun-server, port: 8080}]
      # Streams and transfers outlast a Gateway's default, and the service has time limits of its own.
      timeouts: {request: 0s}
{{- end }}
{{- end }}
{{- end }}
