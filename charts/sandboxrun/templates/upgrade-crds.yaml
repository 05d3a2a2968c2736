{{- /*
Helm installs crds/ before it reads the templates, which lets one install bring the CRDs and a policy. It never upgrades
or deletes them. This hook upgrades them, with rights that last only while it runs.
*/}}
{{- define "sandboxrun.crdHook" -}}
name: sandboxrun-upgrade-crds
labels: {{- include "sandboxrun.labels" . | nindent 2 }}
annotations:
  helm.sh/hook: pre-upgrade
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  namespace: {{ .Release.Namespace | quote }}
  {{- include "sandboxrun.crdHook" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "sandboxrun.crdHook" . | nindent 2 }}
rules:
  # Applies this project's CRDs, and can touch no other.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [sandboxruns.sandboxrun.dev, sandboxpolicies.sandboxrun.dev, sandboxworkspaces.sandboxrun.dev]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "sandboxrun.crdHook" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: sandboxrun-upgrade-crds}
subjects: [{kind: ServiceAccount, name: sandboxrun-upgrade-crds, namespace: {{ .Release.Namespace | quote }}}]
---
apiVersion: batch/v1
kind: Job
metadata:
  namespace: {{ .Release.Namespace | quote }}
  {{- include "sandboxrun.crdHook" . | nindent 2 }}
    helm.sh/hook-weight: "1"
spec:
  backoffLimit: 3
  template:
    spec:
      restartPolicy: Never
      serviceAccountName: sandboxrun-upgrade-crds
      {{- include "sandboxrun.pod" . | nindent 6 }}
      {{- include "sandboxrun.placement" .Values.controller | nindent 6 }}
      containers:
        - name: upgrade
          {{- include "sandboxrun.container" . | nindent 10 }}
          args: [install-crds]
          resources:
            requests: {cpu: 10m, memory: 32Mi}
            limits: {memory: 128Mi}
