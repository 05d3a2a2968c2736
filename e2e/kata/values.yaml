# On a local cluster that has Kata, the policy default runs under it.
defaultPolicy:
  spec:
    isolation: {sharedKernel: false, runtimeClassName: kata-qemu-runtime-rs}
sandbox:
  # The tests of images without the supervisor then show that listing Kata does no harm.
  imageVolumeClasses: [kata-qemu-runtime-rs]
