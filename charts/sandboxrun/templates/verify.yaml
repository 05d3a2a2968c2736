# This account has an agent's rights in the release's namespace, and no others.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: sandboxrun-verify
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "sandboxrun.labels" . | nindent 4 }}
---
apiVersion: v1
kind: Pod
metadata:
  name: sandboxrun-verify
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "sandboxrun.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook: test
spec:
  restartPolicy: Never
  serviceAccountName: sandboxrun-verify
  {{- include "sandboxrun.pod" . | nindent 2 }}
  {{- include "sandboxrun.placement" .Values.controller | nindent 2 }}
  containers:
    - name: verify
      {{- include "sandboxrun.container" . | nindent 6 }}
      args:
        - verify
        - {{ printf "--policy=%s" .Values.verify.policy | quote }}
        - {{ printf "--runtime=%s" .Values.verify.runtime | quote }}
        {{- range .Values.verify.addresses }}
        - {{ printf "--address=%s" . | quote }}
        {{- end }}
        {{- range .Values.verify.dnsNames }}
        - {{ printf "--dns-name=%s" . | quote }}
        {{- end }}
      resources:
        requests: {cpu: 10m, memory: 32Mi}
        limits: {memory: 256Mi}
