{{- if include "sandboxrun.hasFirewall" . }}
{{- $port := .Values.proof.firewall.port }}
# kube-router applies no NetworkPolicy to the NodePort range of a pod's own node, so this closes it to sandboxes there.
apiVersion: apps/v1
kind: DaemonSet
metadata: {{- include "sandboxrun.metadata" (list . "firewall") | nindent 2 }}
spec:
  # Two pods cannot listen on one node, so the old one stops first. Its rules stay meanwhile, and new proofs wait.
  updateStrategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 0, maxUnavailable: 25%}}
  selector:
    matchLabels: {{- include "sandboxrun.selector" "firewall" | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "sandboxrun.selector" "firewall" | nindent 8 }}
        {{- include "sandboxrun.noMeshLabels" . | nindent 8 }}
      annotations: {{ include "sandboxrun.noMeshAnnotations" . }}
    spec:
      serviceAccountName: sandboxrun-firewall
      hostNetwork: true
      terminationGracePeriodSeconds: 5
      {{- include "sandboxrun.pod" . | nindent 6 }}
      {{- include "sandboxrun.sandboxNodes" . | nindent 6 }}
      containers:
        - name: firewall
          image: {{ include "sandboxrun.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          securityContext:
            # Kubernetes gives an added capability only to user 0.
            runAsUser: 0
            runAsNonRoot: false
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL], add: [NET_ADMIN]}
          args:
            - proxy
            - firewall
            - --sandbox-namespace={{ .Values.sandboxNamespace }}
            - --ports={{ .Values.proof.firewall.ports }}
            - --port={{ $port }}
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - {name: TOKIO_WORKER_THREADS, value: "1"}
          startupProbe: {tcpSocket: {port: {{ $port }}}, periodSeconds: 1, failureThreshold: 120}
          resources:
            requests: {cpu: 10m, memory: 16Mi}
            limits: {memory: 128Mi}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "sandboxrun.metadata" (list . "firewall") | nindent 2 }}
---
# The firewall learns the sandboxes' addresses from their pods.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: sandboxrun-firewall
  namespace: {{ .Values.sandboxNamespace | quote }}
  labels: {{- include "sandboxrun.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: sandboxrun-firewall
  namespace: {{ .Values.sandboxNamespace | quote }}
  labels: {{- include "sandboxrun.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: sandboxrun-firewall}
subjects:
  - {kind: ServiceAccount, name: sandboxrun-firewall, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
