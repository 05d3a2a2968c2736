apiVersion: v1
kind: ServiceAccount
metadata:
  name: sandboxrun-controller
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "sandboxrun.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sandboxrun-controller
  labels: {{- include "sandboxrun.labels" . | nindent 4 }}
rules:
  # Follows runs, and deletes them when their TTL is over.
  - {apiGroups: [sandboxrun.dev], resources: [sandboxruns], verbs: [get, list, watch, delete]}
  # Marks what it stores in a bucket with this CRD's UID, so that it never deletes another cluster's snapshots.
  - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], resourceNames: [sandboxworkspaces.sandboxrun.dev], verbs: [get]}
  # Follows workspaces, names their records, takes applied writes off their lists, and deletes idle ones.
  - {apiGroups: [sandboxrun.dev], resources: [sandboxworkspaces], verbs: [get, list, watch, patch, delete]}
  # Reads policies, and can change none.
  - {apiGroups: [sandboxrun.dev], resources: [sandboxpolicies], verbs: [get, list, watch]}
  # Writes results, each workspace's snapshot and each policy's readiness.
  - {apiGroups: [sandboxrun.dev], resources: [sandboxruns/status, sandboxworkspaces/status, sandboxpolicies/status], verbs: [patch]}
  # Reports a missing RuntimeClass at once. RBAC also lets it bind the policy readers only if it has their rights.
  - {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: [get, list, watch]}
  {{- include "sandboxrun.serviceProxyRule" . }}
  # Compares a node's boot id with a sandbox's, and takes warm pods off nodes that are cordoned or lost.
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
  # Finds the canary's and the cluster DNS's pods. This is cluster-wide, since some clusters allow no Role in kube-system.
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
  # Finds who has a role on runs.
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles, rolebindings, clusterroles, clusterrolebindings]
    verbs: [list, watch]
  # Lets them read the policies. A binding's role cannot change, so this can grant nothing else.
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterrolebindings]
    resourceNames: [sandboxrun-policy-reader-agents]
    verbs: [patch]
  # Records events in each run's namespace.
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: sandboxrun-controller
  namespace: {{ .Values.sandboxNamespace | quote }}
  labels: {{- include "sandboxrun.labels" . | nindent 4 }}
rules:
  # Makes, claims and destroys sandboxes.
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch, create, patch, delete]}
  # Raises a warm pod's CPU and memory to a run's.
  - {apiGroups: [""], resources: [pods/resize], verbs: [patch]}
  # Sends code and takes results. A WebSocket exec needs both verbs.
  - {apiGroups: [""], resources: [pods/exec], verbs: [get, create]}
  # Compares a volume's real size with its claim's. Kubernetes makes and deletes the claim with the volume's agent.
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get]}
  # Checks that the deny-all exists, and that no other NetworkPolicy opens the namespace.
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [list, watch]}
  # Finds why a pod cannot start.
  - {apiGroups: [""], resources: [events], verbs: [list, watch]}
  # Names the pods' owner by its UID.
  - {apiGroups: [""], resources: [configmaps], resourceNames: [sandbox-owner], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: sandboxrun-controller
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "sandboxrun.labels" . | nindent 4 }}
rules:
  # Elects a leader. RBAC cannot limit a create by name.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  # Renews and releases that one lease.
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [sandboxrun-controller], verbs: [get, update]}
  # Keeps a ledger for each policy with a budget.
  - {apiGroups: [""], resources: [configmaps], verbs: [get, create, update]}
  # Gives sandboxes the proxy's address, since they have no DNS.
  - {apiGroups: [""], resources: [services], resourceNames: [sandboxrun-proxy], verbs: [get]}
  # Dry-runs a forged run, to see admission refuse it.
  - {apiGroups: [sandboxrun.dev], resources: [sandboxruns], verbs: [create]}
  {{- with include "sandboxrun.storageSecrets" . }}
  # Signs its requests to a policy's bucket.
  - {apiGroups: [""], resources: [secrets], resourceNames: {{ . }}, verbs: [get]}
  {{- end }}
  {{- with .Values.controller.mirrorSecrets }}
  # Logs in to a policy's package mirror.
  - {apiGroups: [""], resources: [secrets], resourceNames: {{ toJson . }}, verbs: [get]}
  {{- end }}
{{- range list "" .Values.sandboxNamespace .Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ empty . | ternary "ClusterRoleBinding" "RoleBinding" }}
metadata:
  name: sandboxrun-controller
  {{- with . }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "sandboxrun.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ empty . | ternary "ClusterRole" "Role" }}, name: sandboxrun-controller}
subjects: [{kind: ServiceAccount, name: sandboxrun-controller, namespace: {{ $.Release.Namespace | quote }}}]
{{- end }}
