{{- if .Values.server.enabled }}
{{- $metadata := include "sandboxrun.metadata" (list . "server") }}
{{- $needsTls := not .Values.server.tlsEndsElsewhere }}
{{- $otherwise := "or set server.tlsEndsElsewhere if something in front of it ends TLS" }}
{{- $url := .Values.server.publicUrl }}
{{- $inside := `^http://(localhost|127\.0\.0\.1|\[::1\]|sandboxrun-server(\.[-a-z0-9]+\.svc(\.[-a-z0-9.]+)?)?)(:[0-9]+)?(/|$)` }}
{{- if and $needsTls (hasPrefix "http://" $url) (not (regexMatch $inside $url)) }}
{{- fail (printf "server.publicUrl would have callers send their keys in the clear: use https://, %s" $otherwise) }}
{{- end }}
{{- with .Values.server.ingress }}
{{- if .host }}
{{- if and $needsTls (not .tlsSecretName) }}
{{- fail (printf "server.ingress.host would take keys in the clear: set server.ingress.tlsSecretName, %s" $otherwise) }}
{{- end }}
{{- $annotations := dict }}
{{- if $.Values.server.gke }}
{{- if .tlsSecretName }}{{ $_ := set $annotations "kubernetes.io/ingress.allow-http" "false" }}{{ end }}
{{- else }}
{{- /* By default ingress-nginx stops a body at 1 MB and a silent request at 60 s. Other controllers ignore these. */}}
{{- $nginx := dict "proxy-body-size" "0" "proxy-request-buffering" "off" "proxy-read-timeout" "600" "proxy-send-timeout" "600" }}
{{- if $.Values.server.tlsSecretName }}{{ $_ := set $nginx "backend-protocol" "HTTPS" }}{{ end }}
{{- range $name, $value := $nginx }}{{ $_ := set $annotations (printf "nginx.ingress.kubernetes.io/%s" $name) $value }}{{ end }}
{{- end }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {{- $metadata | nindent 2 }}
  {{- with mergeOverwrite $annotations (.annotations | default dict) }}
  annotations: {{ toJson . }}
  {{- end }}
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
{{- $parents := deepCopy .parentRefs }}
{{- /* The route states each default of the Gateway API, or Argo CD would report them as drift. */}}
{{- range $parents }}
{{- if not (hasKey . "group") }}{{ $_ := set . "group" "gateway.networking.k8s.io" }}{{ end }}
{{- if not (hasKey . "kind") }}{{ $_ := set . "kind" "Gateway" }}{{ end }}
{{- end }}
{{- if $needsTls }}
{{- range $parents }}
{{- if or (eq (toString .port) "80") (eq (toString .sectionName) "http") }}
{{- fail (printf "server.httpRoute.parentRefs would take keys in the clear: name an HTTPS listener, %s" $otherwise) }}
{{- end }}
{{- /* A route that names no listener attaches to all of them, those for plain HTTP included. */}}
{{- if not (or .port .sectionName) }}{{ $_ := set . "port" 443 }}{{ end }}
{{- end }}
{{- end }}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {{- $metadata | nindent 2 }}
spec:
  parentRefs: {{ toJson $parents }}
  {{- with .hostnames }}
  hostnames: {{ toJson . }}
  {{- end }}
  rules:
    - matches: [{path: {type: PathPrefix, value: /}}]
      backendRefs: [{group: "", kind: Service, name: sandboxrun-server, port: 8080, weight: 1}]
      {{- /* Streams and transfers outlast a Gateway's default, and the service has time limits of its own. */}}
      {{- with and (not $.Values.server.gke) .requestTimeout }}
      timeouts: {request: {{ quote . }}}
      {{- end }}
{{- end }}
{{- end }}
{{- end }}
