# shellcheck shell=bash
# Debian 13's x86-64 kernel, and an initramfs for it, for the emulated guests.

KERNEL=$CACHE/vm/kernel

fetch_kernel() {
  install_packages busybox-static kmod qemu-system-x86 xz-utils
  unpack_debian "$KERNEL" linux-image-amd64
  [ ! -e "$KERNEL/vmlinuz" ] || return 0
  ln -sfn usr/lib "$KERNEL/lib"
  depmod -b "$KERNEL" "$(ls "$KERNEL/lib/modules")"
  cp "$KERNEL"/boot/vmlinuz-* "$KERNEL/vmlinuz"
}

# make_initramfs FOLDER INIT MODULE...: adds busybox, INIT and the modules to FOLDER, and packs it as FOLDER.cpio.
make_initramfs() {
  mkdir -p "$1"/{bin,modules}
  cp /bin/busybox "$1/bin/"
  cp "$2" "$1/init"
  # The modules are numbered, since each needs those before it.
  modprobe -d "$KERNEL" -S "$(ls "$KERNEL/lib/modules")" --show-depends -a "${@:3}" |
    awk '$1 == "insmod" && !seen[$2]++ {print 100 + NR, $2}' |
    while read -r number module; do xz -dc "$module" >"$1/modules/$number.ko"; done
  (cd "$1" && find . | busybox cpio -o -H newc) >"$1.cpio"
}
