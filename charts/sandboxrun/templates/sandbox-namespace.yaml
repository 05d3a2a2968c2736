{{- if eq .Values.sandboxNamespace .Release.Namespace }}
{{- fail "sandboxNamespace must not be the release's namespace: install into another, such as sandboxrun-system" }}
{{- end }}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ .Values.sandboxNamespace | quote }}
  labels:
    {{- include "sandboxrun.labels" . | nindent 4 }}
    pod-security.kubernetes.io/enforce: restricted
    istio-injection: disabled
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: deny-all
  namespace: {{ .Values.sandboxNamespace | quote }}
  labels: {{- include "sandboxrun.labels" . | nindent 4 }}
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
{{- /* A quota with a scope can count only pods, CPU and memory, so any other resource goes in a second quota. */}}
{{- $scoped := dict }}
{{- $others := dict }}
{{- range $name, $amount := .Values.sandbox.quota }}
{{- $isOfPods := regexMatch `^(pods|((requests|limits)\.)?(cpu|memory))$` $name }}
{{- $_ := set (ternary $scoped $others $isOfPods) $name (include "sandboxrun.count" $amount) }}
{{- end }}
{{- with $scoped }}
---
apiVersion: v1
kind: ResourceQuota
metadata:
  name: sandboxes
  namespace: {{ $.Values.sandboxNamespace | quote }}
  labels: {{- include "sandboxrun.labels" $ | nindent 4 }}
spec:
  hard: {{- toYaml . | nindent 4 }}
  # This scope selects pods with a deadline, which only sandboxes have. The control pods must start even if the quota is full.
  scopeSelector:
    matchExpressions: [{scopeName: Terminating, operator: Exists}]
{{- end }}
{{- with $others }}
---
apiVersion: v1
kind: ResourceQuota
metadata:
  name: others
  namespace: {{ $.Values.sandboxNamespace | quote }}
  labels: {{- include "sandboxrun.labels" $ | nindent 4 }}
spec:
  hard: {{- toYaml . | nindent 4 }}
{{- end }}
---
# This account has no rights, and no pod gets its token.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: sandbox
  namespace: {{ .Values.sandboxNamespace | quote }}
  labels: {{- include "sandboxrun.labels" . | nindent 4 }}
automountServiceAccountToken: false
---
# This ConfigMap owns every sandbox pod, since an owner reference cannot point to a run in another namespace.
apiVersion: v1
kind: ConfigMap
metadata:
  name: sandbox-owner
  namespace: {{ .Values.sandboxNamespace | quote }}
  labels: {{- include "sandboxrun.labels" . | nindent 4 }}
