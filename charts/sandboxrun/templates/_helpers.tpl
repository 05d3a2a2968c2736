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

{{/* Whether an optional part is on. `helm upgrade --reuse-values` from an older release has no values for it. */}}
{{- define "sandboxrun.enabled" -}}
{{ dig "enabled" false (. | default dict) | ternary "true" "" }}
{{- end }}

{{/* The Secrets that a policy's storage may name. */}}
{{- define "sandboxrun.storageSecrets" -}}
{{- $names := .Values.controller.storageSecrets | default list }}
{{- if include "sandboxrun.enabled" .Values.store }}{{ $names = append $names "sandboxrun-store" }}{{ end }}
{{- with $names }}{{ toJson . }}{{ end }}
{{- end }}

{{/* The variables of a program that reaches buckets: caBundle, and the workload identity. */}}
{{- define "sandboxrun.trustEnv" -}}
{{- $identity := .Values.controller.workloadIdentity | default dict }}
{{- with .Values.caBundle }}
{{ include "sandboxrun.caEnv" . }}
{{- end }}
{{- with $identity.roleArn }}
- {name: AWS_ROLE_ARN, value: {{ quote . }}}
- {name: AWS_WEB_IDENTITY_TOKEN_FILE, value: /etc/sandboxrun/identity/token}
- {name: AWS_ENDPOINT_URL_STS, value: {{ quote $identity.stsEndpoint }}}
{{- end }}
{{- end }}

{{/* The files that those variables name, as the sources of a projected volume at /etc/sandboxrun. */}}
{{- define "sandboxrun.trustSources" -}}
{{- $identity := .Values.controller.workloadIdentity | default dict }}
{{- if .Values.caBundle }}
- configMap: {name: sandboxrun-ca-bundle, items: [{key: ca.pem, path: ca/ca.pem}]}
{{- end }}
{{- if $identity.roleArn }}
- serviceAccountToken: {path: identity/token, audience: {{ quote $identity.audience }}, expirationSeconds: 3600}
{{- end }}
{{- end }}

{{/* Ends a pod's one container with that volume. Takes its sources. */}}
{{- define "sandboxrun.trustVolume" }}
          volumeMounts: [{name: trust, mountPath: /etc/sandboxrun, readOnly: true}]
      volumes:
        - name: trust
          projected:
            sources: {{- trim . | nindent 14 }}
{{- end }}

{{/* Takes the root context and the component's name. */}}
{{- define "sandboxrun.metadata" -}}
name: sandboxrun-{{ index . 1 }}
namespace: {{ (first .).Release.Namespace | quote }}
labels: {{- include "sandboxrun.labels" (first .) | nindent 2 }}
{{- end }}

{{/* The HTTP service, as the API server's proxy names it. */}}
{{- define "sandboxrun.service" -}}
{{ empty .Values.server.tlsSecretName | ternary "http" "https" }}:sandboxrun-server:8080
{{- end }}

{{- define "sandboxrun.serviceProxyRule" }}
{{- if include "sandboxrun.enabled" .Values.server }}
  # Reaches the HTTP service through the API server, for workspaces' files. The service checks each request itself.
  - {apiGroups: [""], resources: [services/proxy], resourceNames: [{{ include "sandboxrun.service" . | quote }}], verbs: [get, update, delete]}
{{- end }}
{{- end }}
