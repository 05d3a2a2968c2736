# The chart's values beside a control plane with no kubelet. There is no network to prove closed.
sandbox:
  quota: {pods: "128", limits.cpu: "256", limits.memory: 256Gi}

defaultPolicy:
  spec:
    isolation: {sharedKernel: true, waiveNetworkProof: true}
    runtimes:
      - {name: bash, image: bash, command: [bash], extension: sh}
    limits:
      default: {cpu: 100m, memory: 256Mi}
      max: {timeoutSeconds: 600, memory: 64Gi}
