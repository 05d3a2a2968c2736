{{- $policies := deepCopy .Values.policies }}
{{- if .Values.defaultPolicy.enabled }}
{{- $_ := set $policies "default" (deepCopy .Values.defaultPolicy.spec) }}
{{- end }}
{{- range $name, $spec := $policies }}
{{- /* A later values file removes a policy by setting it to null. */}}
{{- if not $spec }}{{ continue }}{{ end }}
{{- if and (eq $name "default") $spec.isolation.sharedKernel }}
{{- /* Helm has merged the chart's default class into the user's values, and a policy may not have both. */}}
{{- $_ := unset $spec.isolation "runtimeClassName" }}
{{- end }}
{{- if and (eq $name "default") $.Values.store.enabled (not (dig "storage" "bucket" "" $spec)) }}
{{- $endpoint := printf "http://sandboxrun-store.%s.svc:8333" $.Release.Namespace }}
{{- $_ := set $spec "storage" (merge (dict "bucket" "runs" "endpoint" $endpoint "secretName" "sandboxrun-store") ($spec.storage | default dict)) }}
{{- end }}
{{- range $spec.runtimes }}
{{- if and .image (not (regexMatch "[/:]" .image)) }}
{{- $_ := set . "image" (include "sandboxrun.imageOf" (list $ .image)) }}
{{- $_ := set . "hasSupervisor" true }}
{{- end }}
{{- end }}
---
apiVersion: sandboxrun.dev/v1alpha1
kind: SandboxPolicy
metadata:
  name: {{ quote $name }}
  labels: {{- include "sandboxrun.labels" $ | nindent 4 }}
spec: {{- toYaml $spec | nindent 2 }}
{{- end }}
