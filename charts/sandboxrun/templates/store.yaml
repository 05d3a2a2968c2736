{{- if include "sandboxrun.enabled" .Values.store }}
{{- $store := .Values.store }}
{{- $metadata := include "sandboxrun.metadata" (list . "store") }}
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
  # Otherwise a pod that never became ready would block the upgrade that mends it.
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
            # Its other parts take requests from anyone, so they listen on loopback alone.
            - -ip=127.0.0.1
            - -ip.bind=127.0.0.1
            - -master.telemetry=false
            - -master.raftHashicorp
            - -master.volumeSizeLimitMB=1024
            - -volume.max=10000
            - -s3
            - -s3.ip.bind=0.0.0.0
            - -s3.port.iceberg=0
            - -s3.iam=false
          env:
            # Each is required, because with no keys the server would let anyone in.
            {{- range list "AWS_ACCESS_KEY_ID" "AWS_SECRET_ACCESS_KEY" }}
            - {name: {{ . }}, valueFrom: {secretKeyRef: {name: sandboxrun-store, key: {{ . }}}}}
            {{- end }}
            - {name: HOME, value: /tmp}
          workingDir: /data
          ports: [{name: s3, containerPort: 8333}]
          # The pod is ready only once its bucket exists.
          startupProbe:
            exec:
              command:
                - sh
                - -c
                - printf 's3.bucket.create -name runs\ns3.bucket.list\n' | timeout 8 weed shell -master 127.0.0.1:9333 | grep -q 'runs.*size'
            periodSeconds: 2
            timeoutSeconds: 10
            failureThreshold: 150
          readinessProbe: {tcpSocket: {port: s3}, periodSeconds: 2, timeoutSeconds: 5}
          volumeMounts: [{name: data, mountPath: /data}, {name: tmp, mountPath: /tmp}]
          resources: {{ toJson $store.resources }}
      volumes:
        - {name: tmp, emptyDir: {}}
        - name: token
          projected:
            sources:
              - serviceAccountToken: {path: token, expirationSeconds: 600}
              - configMap: {name: kube-root-ca.crt}
              - downwardAPI: {items: [{path: namespace, fieldRef: {apiVersion: v1, fieldPath: metadata.namespace}}]}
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
{{- end }}
