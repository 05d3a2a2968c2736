# AKS with a Pod Sandboxing node pool. The RuntimeClass brings its own selector. Not run. See docs/clusters.md.
defaultPolicy:
  spec:
    isolation: {runtimeClassName: kata-vm-isolation}
sandbox:
  # 64 sandboxes of 1 CPU and 1Gi, each with 554Mi for its guest and scratch, and 600Mi of overhead.
  quota: {pods: "64", limits.cpu: "64", limits.memory: 137Gi}
