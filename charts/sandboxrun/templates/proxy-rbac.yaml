{{- if .Values.proxy.enabled }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: sandboxrun-proxy
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "sandboxrun.labels" . | nindent 4 }}
---
# The proxy learns of runs from their pods.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: sandboxrun-proxy
  namespace: {{ .Values.sandboxNamespace | quote }}
  labels: {{- include "sandboxrun.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: sandboxrun-proxy
  namespace: {{ .Values.sandboxNamespace | quote }}
  labels: {{- include "sandboxrun.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: sandboxrun-proxy}
subjects:
  - {kind: ServiceAccount, name: sandboxrun-proxy, namespace: {{ .Release.Namespace | quote }}}
---
# The controller asks each proxy for its summary of a run.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: sandboxrun-find-proxies
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "sandboxrun.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: sandboxrun-find-proxies
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "sandboxrun.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: sandboxrun-find-proxies}
subjects:
  - {kind: ServiceAccount, name: sandboxrun-controller, namespace: {{ .Release.Namespace | quote }}}
{{- if .Values.proxy.secrets }}
---
# The Secrets are listed by name, or a policy's author could route any Secret in this namespace to a host of their own.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: sandboxrun-proxy-secrets
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "sandboxrun.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [secrets], verbs: [get], resourceNames: {{ toJson .Values.proxy.secrets }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: sandboxrun-proxy-secrets
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "sandboxrun.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: sandboxrun-proxy-secrets}
subjects:
  - {kind: ServiceAccount, name: sandboxrun-proxy, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
{{- end }}
