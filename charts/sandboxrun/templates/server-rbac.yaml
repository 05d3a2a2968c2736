{{- if .Values.server.enabled }}
{{- $metadata := include "sandboxrun.metadata" (list . "server") }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- $metadata | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sandboxrun-server
  labels: {{- include "sandboxrun.labels" . | nindent 4 }}
rules:
  # Checks a service account's token.
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  # Names the caller to admission and to the API server's audit log. That field grants nothing.
  - {apiGroups: [authentication.k8s.io], resources: [userextras/sandboxrun.dev/caller], verbs: [impersonate]}
  # Finds a policy's runtimes and its bucket.
  - {apiGroups: [sandboxrun.dev], resources: [sandboxpolicies], verbs: [get]}
  # Reads the annotation by which a client with a kubeconfig proves its access to a workspace.
  - {apiGroups: [sandboxrun.dev], resources: [sandboxworkspaces], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- $metadata | nindent 2 }}
rules:
  # Reads the keys' hashes, and can make none.
  - {apiGroups: [""], resources: [configmaps], verbs: [get, list]}
  # Records idempotency keys. A server-side apply names what it creates, so this allows no other ConfigMap.
  {{- $records := list }}
  {{- range until 256 }}{{ $records = append $records (printf "sandboxrun-idempotency-%02x" .) }}{{ end }}
  - {apiGroups: [""], resources: [configmaps], resourceNames: {{ toJson $records }}, verbs: [create, patch, update]}
  {{- with include "sandboxrun.storageSecrets" . }}
  # Moves files to and from a policy's bucket.
  - {apiGroups: [""], resources: [secrets], resourceNames: {{ . }}, verbs: [get]}
  {{- end }}
{{- $namespaces := list "" .Release.Namespace }}
{{- range .Values.agents }}
{{- /* A rule with no resourceNames would cover every account. */}}
{{- if .serviceAccounts }}
{{- $namespaces = append $namespaces .namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: sandboxrun-server
  namespace: {{ quote .namespace }}
  labels: {{- include "sandboxrun.labels" $ | nindent 4 }}
rules:
  # Acts as these agents, and never as a user or a group.
  - {apiGroups: [""], resources: [serviceaccounts], resourceNames: {{ toJson .serviceAccounts }}, verbs: [impersonate]}
{{- end }}
{{- end }}
{{- range $namespaces }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ empty . | ternary "ClusterRoleBinding" "RoleBinding" }}
metadata:
  name: sandboxrun-server
  {{- with . }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "sandboxrun.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ empty . | ternary "ClusterRole" "Role" }}, name: sandboxrun-server}
subjects: [{kind: ServiceAccount, name: sandboxrun-server, namespace: {{ $.Release.Namespace | quote }}}]
{{- end }}
{{- end }}
