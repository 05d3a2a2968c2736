{{- /*
Kubernetes neither resizes a StatefulSet's claim nor lets its claim template change. This hook resizes the claim,
and deletes the StatefulSet so that the upgrade can create it again. Its rights last only while it runs.
*/}}
{{- define "sandboxrun.resizeHook" -}}
name: sandboxrun-resize-store
labels: {{- include "sandboxrun.labels" . | nindent 2 }}
annotations:
  helm.sh/hook: pre-upgrade,pre-rollback
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}
{{- if .Values.store.enabled }}
{{- $namespace := quote .Release.Namespace }}
apiVersion: v1
kind: ServiceAccount
metadata:
  namespace: {{ $namespace }}
  {{- include "sandboxrun.resizeHook" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  namespace: {{ $namespace }}
  {{- include "sandboxrun.resizeHook" . | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [persistentvolumeclaims], resourceNames: [data-sandboxrun-store-0], verbs: [get, patch]}
  - {apiGroups: [apps], resources: [statefulsets], resourceNames: [sandboxrun-store], verbs: [get, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  namespace: {{ $namespace }}
  {{- include "sandboxrun.resizeHook" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: sandboxrun-resize-store}
subjects: [{kind: ServiceAccount, name: sandboxrun-resize-store, namespace: {{ $namespace }}}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "sandboxrun.resizeHook" . | nindent 2 }}
rules:
  # Finds whether the volume is a plain folder, which needs no resizing.
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "sandboxrun.resizeHook" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: sandboxrun-resize-store}
subjects: [{kind: ServiceAccount, name: sandboxrun-resize-store, namespace: {{ $namespace }}}]
---
apiVersion: batch/v1
kind: Job
metadata:
  namespace: {{ $namespace }}
  {{- include "sandboxrun.resizeHook" . | nindent 2 }}
    # This runs after the other hooks, so that a failure of theirs does not leave the store without its StatefulSet.
    helm.sh/hook-weight: "2"
    helm.sh/hook-output-log-policy: hook-failed
spec:
  backoffLimit: 1
  template:
    spec:
      restartPolicy: Never
      serviceAccountName: sandboxrun-resize-store
      {{- include "sandboxrun.pod" . | nindent 6 }}
      {{- include "sandboxrun.placement" .Values.controller | nindent 6 }}
      containers:
        - name: resize
          {{- include "sandboxrun.container" . | nindent 10 }}
          args: [resize-store, {{ quote .Values.store.size }}]
          resources:
            requests: {cpu: 10m, memory: 32Mi}
            limits: {memory: 128Mi}
{{- end }}
