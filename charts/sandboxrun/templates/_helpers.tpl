{{- define "sandboxrun.labels" -}}
app.kubernetes.io/name: sandboxrun
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{/* These labels select a component's pods. The argument is the component's name. */}}
{{- define "sandboxrun.selector" -}}
app.kubernetes.io/name: sandboxrun
app.kubernetes.io/component: {{ . }}
{{- end }}

{{/* This is the full name of one of this project's images. The arguments are the root context and its short name. */}}
{{- define "sandboxrun.imageOf" -}}
{{- $root := index . 0 }}
{{- $name := index . 1 }}
{{- $image := $root.Values.image }}
{{- with get $image.digests $name }}{{ $image.registry }}/{{ $name }}@{{ . }}
{{- else }}{{ $image.registry }}/{{ $name }}:{{ $image.tag | default $root.Chart.AppVersion }}
{{- end }}
{{- end }}

{{- define "sandboxrun.image" -}}
{{ include "sandboxrun.imageOf" (list . "operator") }}
{{- end }}

{{/* Every pod of the chart has these fields in its spec. */}}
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

{{/* Every container that runs the operator's image without privileges has these fields. */}}
{{- define "sandboxrun.container" -}}
image: {{ include "sandboxrun.image" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* This chooses a pod's nodes. The argument is a group of values that has nodeSelector and tolerations. */}}
{{- define "sandboxrun.placement" -}}
{{- with .nodeSelector }}
nodeSelector: {{ toJson . }}
{{- end }}
{{- with .tolerations }}
tolerations: {{ toJson . }}
{{- end }}
{{- end }}

{{/* These labels keep Istio away from a pod's traffic. */}}
{{- define "sandboxrun.noMeshLabels" -}}
sidecar.istio.io/inject: "false"
istio.io/dataplane-mode: none
{{- end }}

{{/* These annotations keep the other service meshes away. They take precedence over podAnnotations. */}}
{{- define "sandboxrun.noMeshAnnotations" -}}
{{ toJson (merge (dict "linkerd.io/inject" "disabled" "kuma.io/sidecar-injection" "disabled" "consul.hashicorp.com/connect-inject" "false") .Values.podAnnotations) }}
{{- end }}

{{/* The API server would add these defaults to an admission policy, and Argo CD would report that as drift. */}}
{{- define "sandboxrun.matchDefaults" -}}
matchPolicy: Equivalent
namespaceSelector: {}
objectSelector: {}
{{- end }}

{{/* This spreads a component's pods over the nodes. The argument is the component's name. */}}
{{- define "sandboxrun.spread" -}}
topologySpreadConstraints:
  - maxSkew: 1
    topologyKey: kubernetes.io/hostname
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels: {{- include "sandboxrun.selector" . | nindent 8 }}
{{- end }}

{{/* This writes a whole number as the API server stores it in a quota, where 1000 is 1k, to avoid drift. */}}
{{- define "sandboxrun.count" -}}
{{- $digits := kindIs "string" . | ternary . (toString (int64 .)) }}
{{- $inMillions := regexReplaceAll "^([0-9]+)000000$" $digits "${1}M" }}
{{- regexReplaceAll "^([0-9]+)000$" $inMillions "${1}k" }}
{{- end }}

{{/* These variables make a program trust caBundle as well as the image's authorities. */}}
{{- define "sandboxrun.caEnv" -}}
- {name: SSL_CERT_FILE, value: /etc/ssl/certs/ca-certificates.crt}
- {name: SSL_CERT_DIR, value: /etc/sandboxrun/ca}
# The files are read once, so a new bundle must start new pods.
- {name: CA_BUNDLE_SHA256, value: {{ sha256sum . | quote }}}
{{- end }}

{{/* A policy's storage may name these Secrets. The result is a JSON list, or nothing if there are none. */}}
{{- define "sandboxrun.storageSecrets" -}}
{{- $names := .Values.controller.storageSecrets | default list }}
{{- if .Values.store.enabled }}{{ $names = append $names "sandboxrun-store" }}{{ end }}
{{- with $names }}{{ toJson . }}{{ end }}
{{- end }}

{{/* A program that reaches buckets needs these variables for caBundle and the workload identity. */}}
{{- define "sandboxrun.trustEnv" -}}
{{- $identity := .Values.controller.workloadIdentity }}
{{- with .Values.caBundle }}
{{ include "sandboxrun.caEnv" . }}
{{- end }}
{{- with $identity.roleArn }}
- {name: AWS_ROLE_ARN, value: {{ quote . }}}
- {name: AWS_WEB_IDENTITY_TOKEN_FILE, value: /etc/sandboxrun/identity/token}
- {name: AWS_ENDPOINT_URL_STS, value: {{ quote $identity.stsEndpoint }}}
{{- end }}
{{- end }}

{{/* These sources of a projected volume at /etc/sandboxrun provide the files that those variables name. */}}
{{- define "sandboxrun.trustSources" -}}
{{- $identity := .Values.controller.workloadIdentity }}
{{- if .Values.caBundle }}
- configMap: {name: sandboxrun-ca-bundle, items: [{key: ca.pem, path: ca/ca.pem}]}
{{- end }}
{{- if $identity.roleArn }}
- serviceAccountToken: {path: identity/token, audience: {{ quote $identity.audience }}, expirationSeconds: 3600}
{{- end }}
{{- end }}

{{/* This mounts that volume, and must follow the last field of a pod's only container. The argument is its sources. */}}
{{- define "sandboxrun.trustVolume" }}
          volumeMounts: [{name: trust, mountPath: /etc/sandboxrun, readOnly: true}]
      volumes:
        - name: trust
          projected:
            sources: {{- trim . | nindent 14 }}
{{- end }}

{{/* This names an object after its component. The arguments are the root context and the component's name. */}}
{{- define "sandboxrun.metadata" -}}
name: sandboxrun-{{ index . 1 }}
namespace: {{ (first .).Release.Namespace | quote }}
labels: {{- include "sandboxrun.labels" (first .) | nindent 2 }}
{{- end }}

{{/* The API server's proxy knows the HTTP service by this name. */}}
{{- define "sandboxrun.service" -}}
{{ empty .Values.server.tlsSecretName | ternary "http" "https" }}:sandboxrun-server:8080
{{- end }}

{{- define "sandboxrun.serviceProxyRule" }}
{{- if .Values.server.enabled }}
  # Reaches the HTTP service through the API server, for workspaces' files. The service checks each request itself.
  - {apiGroups: [""], resources: [services/proxy], resourceNames: [{{ include "sandboxrun.service" . | quote }}], verbs: [get, update, delete]}
{{- end }}
{{- end }}
