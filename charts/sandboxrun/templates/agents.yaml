# Bind it in an agent's namespace, together with the verb use on a policy.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sandboxrun-agent
  labels: {{- include "sandboxrun.labels" . | nindent 4 }}
rules:
  # Submits, follows, cancels and deletes runs. The status is a resource of its own, so it cannot be written.
  - {apiGroups: [sandboxrun.dev], resources: [sandboxruns], verbs: [create, get, list, watch, patch, delete]}
  # Manages workspaces. The verb patch lets it read and write their files.
  - {apiGroups: [sandboxrun.dev], resources: [sandboxworkspaces], verbs: [create, get, list, watch, patch, delete]}
---
# Bind it in a namespace whose runs someone approves, together with the verb approve on a policy.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sandboxrun-approver
  labels: {{- include "sandboxrun.labels" . | nindent 4 }}
rules:
  # Reads the code, and sets approvedBy or cancel.
  - {apiGroups: [sandboxrun.dev], resources: [sandboxruns], verbs: [get, list, watch, patch]}
  # Reads the files of a run's workspace. A write needs the verb use on the policy too.
  - {apiGroups: [sandboxrun.dev], resources: [sandboxworkspaces], verbs: [get, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sandboxrun-policy-reader
  labels: {{- include "sandboxrun.labels" . | nindent 4 }}
rules:
  # Lists runtimes, limits and packages. A policy is cluster-scoped, so a RoleBinding cannot grant this.
  - {apiGroups: [sandboxrun.dev], resources: [sandboxpolicies], verbs: [get, list]}
  # Lets `verify` allow for a class's overhead.
  - {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: [get]}
  {{- include "sandboxrun.serviceProxyRule" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: sandboxrun-policy-reader
  labels: {{- include "sandboxrun.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: sandboxrun-policy-reader}
subjects:
  - {kind: ServiceAccount, name: sandboxrun-verify, namespace: {{ .Release.Namespace | quote }}}
  {{- range $agent := .Values.agents }}
  {{- range .serviceAccounts }}
  - {kind: ServiceAccount, name: {{ quote . }}, namespace: {{ quote $agent.namespace }}}
  {{- end }}
  {{- end }}
  {{- range .Values.policyReaders }}
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: {{ quote . }}}
  {{- end }}
---
# The controller fills in the subjects: everyone whom a binding gives a role on runs.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: sandboxrun-policy-reader-agents
  labels: {{- include "sandboxrun.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: sandboxrun-policy-reader}
{{- $verify := dict "namespace" .Release.Namespace "serviceAccounts" (list "sandboxrun-verify") "policies" (list .Values.verify.policy) }}
{{- $seen := dict }}
{{- range $agent := prepend .Values.agents $verify }}
{{- if hasKey $seen .namespace }}
{{- fail (printf "agents names the namespace %s twice, or it is the release's own: give each namespace one entry" .namespace) }}
{{- end }}
{{- $_ := set $seen .namespace true }}
{{- /* The release's namespace gets no quota, which could refuse the runs of `helm test` for five minutes after an install. */}}
{{- if ne .namespace $.Release.Namespace }}
---
# The controller cannot refuse a create, so this is what bounds the namespace's share of etcd.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: sandboxrun-runs
  namespace: {{ quote .namespace }}
  labels: {{- include "sandboxrun.labels" $ | nindent 4 }}
spec:
  hard:
    count/sandboxruns.sandboxrun.dev: {{ include "sandboxrun.count" (.maxRuns | default 1000) | quote }}
---
# Workspaces have a separate quota, because a quota refuses all of its kinds until Kubernetes has begun to count each.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: sandboxrun-workspaces
  namespace: {{ quote .namespace }}
  labels: {{- include "sandboxrun.labels" $ | nindent 4 }}
spec:
  hard:
    count/sandboxworkspaces.sandboxrun.dev: {{ include "sandboxrun.count" (.maxWorkspaces | default 200) | quote }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: sandboxrun-use
  namespace: {{ quote .namespace }}
  labels: {{- include "sandboxrun.labels" $ | nindent 4 }}
rules:
  # Admission asks for this verb when a run is created.
  - apiGroups: [sandboxrun.dev]
    resources: [sandboxpolicies]
    resourceNames: {{ .policies | default (list "default") | toJson }}
    verbs: [use]
{{- range $kind, $role := dict "ClusterRole" "sandboxrun-agent" "Role" "sandboxrun-use" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $role }}
  namespace: {{ quote $agent.namespace }}
  labels: {{- include "sandboxrun.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $role }}}
subjects:
  {{- range $agent.serviceAccounts }}
  - {kind: ServiceAccount, name: {{ quote . }}, namespace: {{ quote $agent.namespace }}}
  {{- end }}
{{- end }}
{{- end }}
