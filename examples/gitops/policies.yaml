# Three levels of trust. Each is a policy, and bindings.yaml says who may use which.
# The RuntimeClass is kata-deploy's default.
apiVersion: sandboxrun.dev/v1alpha1
kind: SandboxPolicy
metadata:
  name: untrusted
spec:
  isolation: {runtimeClassName: kata-qemu-runtime-rs}
  runtimes:
    - name: python
      image: registry.example.com/sandboxrun/python:0.2.0
      hasSupervisor: true
      command: [python3, -u]
      extension: py
  limits:
    min: {memory: 256Mi}
    max: {timeoutSeconds: 30, cpu: 500m, memory: 256Mi, processes: 32, scratchSize: 64Mi}
  ttl: {maxSeconds: 600}
  budget:
    perRequester: {maxConcurrent: 2, maxRuns: 100}
---
apiVersion: sandboxrun.dev/v1alpha1
kind: SandboxPolicy
metadata:
  name: standard
spec:
  isolation: {runtimeClassName: kata-qemu-runtime-rs}
  runtimes:
    - name: python
      image: registry.example.com/sandboxrun/python-data:0.2.0
      hasSupervisor: true
      command: [python3, -u]
      extension: py
      warmPods: 1
      preload: [numpy, pandas]
  limits:
    min: {memory: 256Mi}
    max: {timeoutSeconds: 300, cpu: "2", memory: 2Gi}
  networkModes: [None, Loopback]
  prices: {perCpuHour: "0.04", perGiBHour: "0.005"}
  budget:
    windowSeconds: 86400
    perRequester: {maxConcurrent: 10, maxCost: "5"}
    total: {maxCost: "50"}
---
apiVersion: sandboxrun.dev/v1alpha1
kind: SandboxPolicy
metadata:
  name: approval-gated
spec:
  isolation: {runtimeClassName: kata-qemu-runtime-rs}
  runtimes:
    - name: python
      image: registry.example.com/sandboxrun/python-data:0.2.0
      hasSupervisor: true
      command: [python3, -u]
      extension: py
  limits:
    min: {memory: 256Mi}
    max: {timeoutSeconds: 3600, cpu: "8", memory: 16Gi, scratchSize: 8Gi}
  approval: {required: true, expiresAfterSeconds: 14400}
