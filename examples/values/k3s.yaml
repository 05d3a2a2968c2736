# k3s on machines with /dev/kvm, and Kata from kata-deploy. Not run. See docs/clusters.md.
defaultPolicy:
  spec:
    isolation: {runtimeClassName: kata-qemu-runtime-rs}
    limits:
      min: {memory: 256Mi}
      # Under Kata, scratch comes out of the overhead.
      max: {scratchSize: 128Mi}
sandbox:
  # 16 sandboxes of 1 CPU and 1Gi, each with 250m and 320Mi of overhead.
  quota: {pods: "16", limits.cpu: "20", limits.memory: 21Gi}
