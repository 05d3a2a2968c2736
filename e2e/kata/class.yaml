# The default RuntimeClass of kata-deploy 4.1.
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata: {name: kata-qemu-runtime-rs}
handler: kata-qemu-runtime-rs
overhead:
  podFixed: {memory: 320Mi, cpu: 250m}
scheduling:
  nodeSelector: {katacontainers.io/kata-runtime: "true"}
