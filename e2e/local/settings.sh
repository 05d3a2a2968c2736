# shellcheck shell=bash
# This says which cluster the scripts beside it mean, and how they reach it.

# shellcheck source=images/host.sh
. "$(dirname "${BASH_SOURCE[0]}")/../../images/host.sh"

export SANDBOXRUN_CLUSTER=${SANDBOXRUN_CLUSTER:-default}
[[ $SANDBOXRUN_CLUSTER =~ ^[a-z0-9][a-z0-9-]{0,39}$ ]] ||
  die "SANDBOXRUN_CLUSTER must be 1 to 40 lower-case letters, digits and hyphens, and not start with a hyphen"
STATE=$CACHE/clusters/$SANDBOXRUN_CLUSTER
export SANDBOXRUN_CLUSTER_STATE=$STATE
export KUBECONFIG=$STATE/kubeconfig KUBECACHEDIR=$STATE/kubectl
export PATH=$STATE/bin:$CACHE/bin:$CACHE/venv/bin:$PATH
export NODE_PATH=$CACHE/node/node_modules
# shellcheck disable=SC2034
LOCAL=$ROOT/e2e/local
# shellcheck disable=SC2034
V1_CONTROLLERS=(cpu cpuacct cpuset memory devices freezer blkio pids)

# `e2e/cluster up` sets these variables from its options.
NODES=${SANDBOXRUN_NODES:-1}
[[ $NODES =~ ^[1-4]$ ]] || die "--nodes is '$NODES': use 1 to 4"
KUBERNETES=${SANDBOXRUN_KUBERNETES:-1.34}
[[ $KUBERNETES =~ ^1\.(33|34|37)$ ]] || die "--kubernetes is '$KUBERNETES': use 1.33, 1.34 or 1.37"
HELM=${SANDBOXRUN_HELM:-4}
[[ $HELM =~ ^[34]$ ]] || die "--helm is '$HELM': use 3 or 4"
[[ ${SANDBOXRUN_ENGINE:-reject} =~ ^(reject|drop)$ ]] || die "--engine is '$SANDBOXRUN_ENGINE': use reject or drop"
KATA=${SANDBOXRUN_KATA:+$(realpath -m "$SANDBOXRUN_KATA")}
# These are kata-deploy's default class, and its files in an installation.
# shellcheck disable=SC2034
KATA_CLASS=kata-qemu-runtime-rs
KATA_SHIM=runtime-rs/bin/containerd-shim-kata-v2
KATA_CONFIG=share/defaults/kata-containers/runtime-rs/configuration-qemu-runtime-rs.toml
[ -z "$KATA" ] || [[ -x $KATA/$KATA_SHIM && -e $KATA/$KATA_CONFIG ]] ||
  die "$KATA lacks $KATA_SHIM or $KATA_CONFIG: name the folder opt/kata of Kata's static release"

# A state folder can outlive its cluster, and its pid can be reused.
alive() {
  local pid
  pid=$(cat "$STATE/pid" 2>/dev/null) || return 1
  grep -qsx unshare "/proc/$pid/comm" && grep -qsaxzF "SANDBOXRUN_CLUSTER_STATE=$STATE" "/proc/$pid/environ"
}

# node_pid NODE: prints the first process of that node. node1 also holds the control plane.
node_pid() {
  local first launcher
  alive || die "the cluster '$SANDBOXRUN_CLUSTER' is not up: run e2e/cluster up"
  first=$(pgrep -P "$(<"$STATE/pid")")
  [ "$1" != node1 ] || { echo "$first"; return; }
  launcher=$(pgrep --parent "$first" --full "^$1 ") || die "the cluster has no running node named $1"
  pgrep -P "$launcher"
}

# Prints the nodes of the running cluster.
node_names() { echo node1; find "$STATE" -maxdepth 1 -name 'node[2-9]' -printf '%f\n' | sort; }

# Replaces this process with a command in the network of the node $ON_NODE, by default the first.
enter() {
  local node
  node=$(node_pid "${ON_NODE:-node1}") || exit
  unset ON_NODE
  # Nothing outside is in reach, so a proxy or a registry would only be waited for.
  unset {http,https,all}_proxy {HTTP,HTTPS,ALL}_PROXY
  export CARGO_NET_OFFLINE=true CONTAINERD_NAMESPACE=k8s.io CONTAINERD_ADDRESS=/proc/$node/root/run/containerd/containerd.sock
  exec nsenter --target "$node" --net -- "$@"
}

inside() { (enter "$@"); }

# join_cgroup_v1 FOLDER: makes that cgroup, and moves this shell into it.
join_cgroup_v1() {
  local file
  mkdir -p "$1"
  [ ! -e "$1/cpuset.cpus" ] || for file in cpus mems; do cat "$1/../cpuset.$file" >"$1/cpuset.$file"; done
  echo "$BASHPID" >"$1/cgroup.procs"
}

# within SECONDS COMMAND...: tries until it succeeds. An emulated machine sets SANDBOXRUN_SLOWNESS.
within() {
  local deadline=$((SECONDS + $1 * ${SANDBOXRUN_SLOWNESS:-1}))
  until "${@:2}" >/dev/null 2>&1; do
    [ $SECONDS -lt $deadline ] || return 1
    sleep 0.5
  done
}

# unpack_debian FOLDER PACKAGE...: unpacks Debian 13's packages there, without what they depend on, unless it is done.
unpack_debian() {
  [ ! -e "$1/unpacked" ] || return 0
  say "Fetching from Debian: ${*:2}"
  logged "${1##*/}" download_and_unpack "$@"
}

download_and_unpack() {
  local package
  rm -rf "$1"
  mkdir -p "$1/apt"
  cd "$1/apt"
  later_debian trixie
  for package in "${@:2}"; do
    # A kernel's package is named by its version, and the one without depends on it.
    [[ $package != linux-image-* ]] ||
      package=$(apt-cache "${LATER_DEBIAN[@]}" depends "$package/trixie" | awk '/Depends: linux-image/ {print $2}')
    apt-get "${LATER_DEBIAN[@]}" download "$package/trixie"
  done
  for package in *.deb; do dpkg -x "$package" "$1"; done
  rm -r "$1/apt"
  touch "$1/unpacked"
}

# later_debian SUITE...: makes an apt state of its own in the working folder, and sets LATER_DEBIAN to its options.
# With DEBIAN_ARCH set, the state is for that architecture.
later_debian() {
  local mirror suite
  mirror=$(debian_mirror Debian)
  mkdir -p lists/partial
  for suite; do
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $suite main"
  done >sources.list
  LATER_DEBIAN=(-o "Dir::Etc::SourceList=$PWD/sources.list" -o Dir::Etc::SourceParts=/nonexistent -o "Dir::State::Lists=$PWD/lists"
    -o Dir::Cache::pkgcache= -o Dir::Cache::srcpkgcache= -o APT::Sandbox::User=root -o Acquire::IndexTargets::deb::DEP-11::DefaultEnabled=false)
  [ -z "${DEBIAN_ARCH:-}" ] ||
    LATER_DEBIAN+=(-o "APT::Architecture=$DEBIAN_ARCH" -o "APT::Architectures=$DEBIAN_ARCH" -o Dir::State::status=/dev/null)
  apt-get "${LATER_DEBIAN[@]}" update
}
