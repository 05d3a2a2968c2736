{{- define "sandboxrun.labels" -}}
app.kubernetes.io/name: sandboxrun
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{/* Takes the component's name. */}}
{{- define "sandboxrun.selector" -}}
app.kubernetes.io/name: sandboxrun
app.kubernetes.io/component: {{ . }}
{{- end }}

{{/* Takes the root context and the name of one of this project's images. */}}
{{- define "sandboxrun.imageOf" -}}
{{- $root := index . 0 }}{{ $name := index . 1 }}{{ $image := $root.Values.image }}
{{- with get $image.digests $name }}{{ $image.registry }}/{{ $name }}@{{ . }}
{{- else }}{{ $image.registry }}/{{ $name }}:{{ $image.tag | default $root.Chart.AppVersion }}
{{- end }}
{{- end }}

{{- define "sandboxrun.image" -}}
{{ include "sandboxrun.imageOf" (list . "operator") }}
{{- end }}

{{/* What every pod of the chart has in its spec. */}}
{{- define "sandboxrun.pod" -}}
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- end }}

{{/* What every container of the chart has. */}}
{{- define "sandboxrun.container" -}}
image: {{ include "sandboxrun.image" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* Takes values that have nodeSelector and tolerations. */}}
{{- define "sandboxrun.placement" -}}
{{- with .nodeSelector }}
nodeSelector: {{ toJson . }}
{{- end }}
{{- with .tolerations }}
tolerations: {{ toJson . }}
{{- end }}
{{- end }}

{{/* Labels for a pod whose traffic no service mesh may touch. */}}
{{- define "sandboxrun.unmeshedLabels" -}}
sidecar.istio.io/inject: "false"
istio.io/dataplane-mode: none
{{- end }}

{{/* The annotations of such a pod. */}}
{{- define "sandboxrun.unmeshedAnnotations" -}}
{{ toJson (merge (dict "linkerd.io/inject" "disabled" "kuma.io/sidecar-injection" "disabled" "consul.hashicorp.com/connect-inject" "false") .Values.podAnnotations) }}
{{- end }}

{{/* What the API server would add to an admission policy's matchConstraints, and Argo CD then show as drift. */}}
{{- define "sandboxrun.matchDefaults" -}}
matchPolicy: Equivalent
namespaceSelector: {}
objectSelector: {}
{{- end }}

{{/* Takes the component's name. */}}
{{- define "sandboxrun.spread" -}}
topologySpreadConstraints:
  - maxSkew: 1
    topologyKey: kubernetes.io/hostname
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels: {{- include "sandboxrun.selector" . | nindent 8 }}
{{- end }}

{{/* A whole number as the API server spells it in a quota: 1000 is 1k. */}}
{{- define "sandboxrun.count" -}}
{{- $digits := kindIs "string" . | ternary . (toString (int64 .)) }}
{{- regexReplaceAll "^([0-9]+)000$" (regexReplaceAll "^([0-9]+)000000$" $digits "${1}M") "${1}k" }}
{{- end }}

{{/* The variables that make a program trust caBundle beside the image's authorities. */}}
{{- define "sandboxrun.caEnv" -}}
- {name: SSL_CERT_FILE, value: /etc/ssl/certs/ca-certificates.crt}
- {name: SSL_CERT_DIR, value: /etc/sandboxrun/ca}
# The files are read once, so a new bundle must start new pods.
- {name: CA_BUNDLE_SHA256, value: {{ sha256sum . | quote }}}
{{- end }}
