# EKS with a node group that is labelled and tainted sandboxrun.dev/sandbox=true, and Kata from kata-deploy. Not run.
# See docs/clusters.md.
defaultPolicy:
  spec:
    isolation: {runtimeClassName: kata-qemu-runtime-rs}
    scheduling:
      nodeSelector: &nodes {sandboxrun.dev/sandbox: "true"}
      tolerations: [{key: sandboxrun.dev/sandbox, operator: Exists, effect: NoSchedule}]
proof:
  # Only these nodes need a control pod.
  nodeSelector: *nodes
sandbox:
  # 64 sandboxes of 1 CPU and 1Gi, each with 554Mi for its guest and scratch, and 250m and 320Mi of overhead.
  quota: {pods: "64", limits.cpu: "80", limits.memory: 119Gi}
