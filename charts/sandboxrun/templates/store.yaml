{{- if .Values.store.enabled }}
{{- $store := .Values.store }}
{{- $metadata := include "sandboxrun.metadata" (list . "store") }}
{{- $units := dict "Mi" 1048576 "Gi" 1073741824 "Ti" 1099511627776 "M" 1000000 "G" 1000000000 "T" 1000000000000 }}
{{- $bytes := mul (regexFind "^[0-9]+" $store.size | atoi) (get $units (regexFind "[A-Za-z]+$" $store.size)) }}
{{- if lt $bytes 100000000 }}{{ fail "store.size must be at least 100M, since a smaller store has no room for writes" }}{{ end }}
{{- if hasSuffix "seaweedfs:4.18" $store.image }}
{{- fail "store.image is SeaweedFS 4.18, which can lose data; remove the value, or name a copy of the chart's default" }}
{{- end }}
{{- $isMonitored := or $store.metrics .Values.monitoring.serviceMonitor }}
# The store's pod fills this in once, so the keys are in no rendering of the chart and no upgrade changes them.
apiVersion: v1
kind: Secret
metadata: {{- $metadata | nindent 2 }}
type: Opaque
---
apiVersion: v1
kind: ServiceAccount
metadata: {{- $metadata | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- $metadata | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [secrets], resourceNames: [sandboxrun-store], verbs: [get, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: sandboxrun-store}
subjects: [{kind: ServiceAccount, name: sandboxrun-store, namespace: {{ .Release.Namespace | quote }}}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- $metadata | nindent 2 }}
spec:
  serviceName: sandboxrun-store
  # With the default policy, a pod that never became ready would block the upgrade that mends it.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "sandboxrun.selector" "store" | nindent 6 }}
  template:
    metadata:
      labels: {{- include "sandboxrun.selector" "store" | nindent 8 }}
    spec:
      serviceAccountName: sandboxrun-store
      # Only the init container gets the token.
      automountServiceAccountToken: false
      {{- include "sandboxrun.pod" . | replace "  runAsNonRoot: true" "  runAsNonRoot: true\n  fsGroup: 65532" | nindent 6 }}
      {{- include "sandboxrun.placement" $store | nindent 6 }}
      initContainers:
        - name: keys
          {{- include "sandboxrun.container" . | nindent 10 }}
          args: [init-store]
          volumeMounts: [{name: token, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}]
          resources:
            requests: {cpu: 10m, memory: 32Mi}
            limits: {memory: 128Mi}
      containers:
        - name: store
          image: {{ quote $store.image }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          command: [weed, -logtostderr, server]
          args:
            - -dir=/data
            # Most of SeaweedFS's ports take requests from anyone, so all of them are on loopback, behind the gateway.
            - -ip=127.0.0.1
            - -ip.bind=127.0.0.1
            - -master.telemetry=false
            - -master.raftHashicorp
            # The gateway keeps room free to copy one volume file, so each file must be a small part of the store.
            - -master.volumeSizeLimitMB={{ div $bytes 33554432 | min 1024 | max 8 }}
            # The gateway decides when the store is full.
            - -volume.max=100000
            - -volume.minFreeSpace=0
            - -volume.preStopSeconds=0
            - -s3
            - -s3.port=8334
            - -s3.port.iceberg=0
            - -s3.port.lance=0
            - -s3.iam=false
          env:
            # Each is required, because with no keys the server would let anyone in.
            {{- range list "AWS_ACCESS_KEY_ID" "AWS_SECRET_ACCESS_KEY" }}
            - {name: {{ . }}, valueFrom: {secretKeyRef: {name: sandboxrun-store, key: {{ . }}}}}
            {{- end }}
            - {name: HOME, value: /tmp}
            # The filer's log of changes, and the parts of abandoned uploads, would otherwise stay for ever.
            - {name: WEED_MASTER_MAINTENANCE_SCRIPTS, value: "fs.log.purge -daysAgo=2; s3.clean.uploads -timeAgo=24h"}
          workingDir: /data
          volumeMounts: [{name: data, mountPath: /data}, {name: tmp, mountPath: /tmp}]
          resources: {{ toJson $store.resources }}
        - name: gateway
          {{- include "sandboxrun.container" . | nindent 10 }}
          args:
            - store-gateway
            - --data=/data
            - --size={{ $bytes }}
            {{- if $isMonitored }}
            - --metrics-port=9090
            {{- end }}
          env: [{name: AWS_ACCESS_KEY_ID, valueFrom: {secretKeyRef: {name: sandboxrun-store, key: AWS_ACCESS_KEY_ID}}}]
          ports:
            - {name: s3, containerPort: 8333}
            {{- if $isMonitored }}
            - {name: http, containerPort: 9090}
            {{- end }}
          # The port opens once the bucket exists and every write is synced.
          readinessProbe: {tcpSocket: {port: s3}, periodSeconds: 2, timeoutSeconds: 5}
          volumeMounts: [{name: data, mountPath: /data, readOnly: true}]
          resources:
            requests: {cpu: 10m, memory: 32Mi}
            limits: {memory: 512Mi}
      volumes:
        - {name: tmp, emptyDir: {}}
        - name: token
          projected:
            sources:
              - serviceAccountToken: {path: token, expirationSeconds: 600}
              - configMap: {name: kube-root-ca.crt}
              - downwardAPI: {items: [{path: namespace, fieldRef: {apiVersion: v1, fieldPath: metadata.namespace}}]}
  # store-resize.yaml lets its size change.
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $store.storageClassName }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources: {requests: {storage: {{ quote $store.size }}}}
---
apiVersion: v1
kind: Service
metadata: {{- $metadata | nindent 2 }}
spec:
  {{- with $store.clusterIP }}
  clusterIP: {{ quote . }}
  {{- end }}
  selector: {{- include "sandboxrun.selector" "store" | nindent 4 }}
  ports: [{name: s3, port: 8333}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- $metadata | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "sandboxrun.selector" "store" | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from:
        {{- range list "controller" "server" }}
        - podSelector:
            matchLabels: {{- include "sandboxrun.selector" . | nindent 14 }}
        {{- end }}
      ports: [{protocol: TCP, port: 8333}]
    {{- if $isMonitored }}
    - ports: [{protocol: TCP, port: 9090}]
    {{- end }}
{{- end }}
