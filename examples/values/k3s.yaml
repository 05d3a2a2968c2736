# k3s on machines with /dev/kvm, and Kata from kata-deploy. Not run. See docs/clusters.md.
defaultPolicy:
  spec:
    isolation: {runtimeClassName: kata-qemu-runtime-rs}
sandbox:
  # 16 sandboxes of 1 CPU and 1Gi, each with 554Mi for its guest and scratch, and 250m and 320Mi of overhead.
  quota: {pods: "16", limits.cpu: "20", limits.memory: 30Gi}
