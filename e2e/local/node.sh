# shellcheck shell=bash
# What every node does as PID 1 of its namespaces, in a folder of its own.

# shellcheck source=e2e/local/settings.sh
. "$(dirname "${BASH_SOURCE[0]}")/settings.sh"
[ $$ = 1 ] || die "this would change the machine's own mounts and network: run e2e/cluster up"

# All of these ranges are reserved for tests and documentation.
SERVICES=198.19.0.0/24
address_of() { echo "192.0.2.$1"; }
pods_of() { echo "198.18.$((4 * ($1 - 1))).0/22"; }

mount_cgroups() {
  local controller hierarchy
  if [ -e /sys/fs/cgroup/cgroup.controllers ]; then
    mount -t sysfs sysfs /sys
    mount -t cgroup2 cgroup2 /sys/fs/cgroup
    echo '+cpu +cpuset +memory +pids' >/sys/fs/cgroup/cgroup.subtree_control
    return
  fi
  mount -t sysfs sysfs /sys
  mount -t tmpfs cgroup /sys/fs/cgroup
  for controller in "${V1_CONTROLLERS[@]}" systemd; do
    # Controllers that the machine mounts together, as systemd does cpu and cpuacct, can only be mounted together.
    hierarchy=$(awk -F: -v c="$controller" '$2 ~ "(^|,|=)" c "(,|$)" {print $2}' /proc/1/cgroup)
    mkdir "/sys/fs/cgroup/$controller"
    mount -t cgroup -o "${hierarchy/name=/none,name=}" cgroup "/sys/fs/cgroup/$controller"
  done
  # The daemons get one cgroup, as systemd gives them on a real node. Otherwise each of their threads would weigh half
  # as much as all pods together.
  mkdir -p /sys/fs/cgroup/cpu/node
  echo $$ >/sys/fs/cgroup/cpu/node/cgroup.procs
}

mount_private_folders() {
  local dir key
  for dir in /run /var/log; do mount -t tmpfs tmpfs $dir; done
  # With an overlay, the folders which the kubelet and CNI insist on are not left on the machine.
  mkdir /run/lib-{upper,work}
  mount -t overlay overlay -o lowerdir=/var/lib,upperdir=/run/lib-upper,workdir=/run/lib-work /var/lib
  for dir in /var/lib/{kubelet,cni}; do mkdir -p "$dir" && mount -t tmpfs tmpfs "$dir"; done
  # The kubelet sets these for the whole machine: give it copies.
  for key in vm/overcommit_memory vm/panic_on_oom kernel/panic kernel/panic_on_oops kernel/keys/root_max{keys,bytes}; do
    cat "/proc/sys/$key" >"/run/${key//\//-}"
    mount --bind "/run/${key//\//-}" "/proc/sys/$key"
  done
  # A pod with a user namespace may mount proc only while some proc is fully visible.
  mkdir /run/proc
  mount -t proc proc /run/proc
}

# Kata's configuration names its files under /opt/kata.
mount_kata() {
  mkdir /run/opt-{upper,work}
  # The installation may itself lie in /opt, so it is mounted before the overlay hides what is mounted there.
  mkdir /run/kata-installation
  mount --bind -o ro "$STATE/kata" /run/kata-installation
  mount -t overlay overlay -o lowerdir=/opt,upperdir=/run/opt-upper,workdir=/run/opt-work /opt
  mkdir -p /opt/kata
  mount --bind /run/kata-installation /opt/kata
  # Each guest's memory is a file here, and a container's /dev/shm has no room for one.
  mount -t tmpfs -o size=100% tmpfs /dev/shm
}

# prepare_node NUMBER: sets up everything but the node's own link.
prepare_node() {
  local other
  NAME=node$1
  NODE=$(address_of "$1")
  PODS=$(pods_of "$1")
  export NODE PODS KATA_CLASS KATA_SHIM KATA_CONFIG
  hostname "$NAME"
  mount --make-rshared /
  mount_cgroups
  mount_private_folders
  [ ! -e "$STATE/kata" ] || mount_kata
  ip link set lo up
  sysctl -qw net.ipv4.ip_forward=1
  sysctl -qw net.ipv4.icmp_ratemask=0 # or all but the first few rejections become timeouts
  for other in $(seq "$NODES"); do
    [ "$other" = "$1" ] || ip route add "$(pods_of "$other")" via "$(address_of "$other")"
  done
  # Without its ICMP errors, kube-router is an engine that drops.
  [ "${SANDBOXRUN_ENGINE:-reject}" = reject ] ||
    nft 'table ip silence { chain out { type filter hook output priority 0; icmp type destination-unreachable drop; }; }'
  "$LOCAL/configure-node"
}

# start_as NAME COMMAND...: `component start` runs the same file again. A lazier garbage collector gives the tests more
# of the CPU.
start_as() {
  echo "GOGC=300 exec $(printf '%q ' "${@:2}") >>$1.log 2>&1" >"$1.cmd"
  bash "$1.cmd" &
}

start() { start_as "$1" "$@"; }

start_agents() {
  # The kubelet exits if containerd is still starting.
  within 60 grep -q 'successfully booted' containerd.log
  start kubelet --kubeconfig kubeconfig --config kubelet.yaml --node-ip "$NODE" --cert-dir kubelet-pki
  within 100 kubectl --kubeconfig kubeconfig get node "$NAME"
  start kube-proxy --kubeconfig kubeconfig --proxy-mode=nftables --oom-score-adj=0 --conntrack-max-per-core=0 \
    --conntrack-tcp-timeout-established=0 --conntrack-tcp-timeout-close-wait=0
  start kube-router --kubeconfig kubeconfig --hostname-override "$NAME" --service-cluster-ip-range $SERVICES \
    --run-firewall=true --run-router=false --run-service-proxy=false --enable-cni=false
  start_as provisioner "$LOCAL/provisioner"
}

# Waiting also reaps the orphans that a PID 1 inherits.
stay() {
  sleep infinity &
  wait
}
