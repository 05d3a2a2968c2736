# shellcheck shell=bash
# What every script here needs from the machine: the checkout, the cache, root and Debian's packages.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
CACHE=$(realpath -ms "${SANDBOXRUN_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/sandboxrun}")
CARGO_TARGET_DIR=$(realpath -ms "${CARGO_TARGET_DIR:-$CACHE/target}")
export SANDBOXRUN_CACHE=$CACHE CARGO_TARGET_DIR
RUNTIMES=(python bash python-data node c dev)
shopt -s inherit_errexit
# Files made here end up in images, where another user must read them.
umask 022

say() { printf '==> %s\n' "$*" >&2; }
die() { printf 'error: %s\n' "$*" >&2; exit 1; }

# IMAGES holds the runtime images to build.
IFS=', ' read -ra IMAGES <<<"${SANDBOXRUN_IMAGES:-${RUNTIMES[*]}}"
for image in "${IMAGES[@]}"; do
  [[ " ${RUNTIMES[*]} " == *" $image "* ]] || die "SANDBOXRUN_IMAGES names '$image': choose from ${RUNTIMES[*]}"
done

# Prints a short name for whatever arrives on stdin.
fingerprint() { sha256sum | cut -c1-16; }

# locked NAME COMMAND...: no other COMMAND of that NAME runs meanwhile. Start no daemon in it: it would keep the lock.
locked() {
  mkdir -p "$CACHE/locks"
  (
    flock --nonblock 9 || { say "Waiting for another process to finish with $1"; flock 9; }
    "${@:2}"
  ) 9>"$CACHE/locks/$1"
}

# attempt COMMAND...: sets STATUS. With `COMMAND || ...` bash would ignore `set -e` all through a function.
attempt() {
  set +e
  (set -e; "$@")
  STATUS=$?
  set -e
}

# logged NAME COMMAND...: keeps COMMAND's output in a file, and shows the end of it on failure.
logged() {
  local log=$CACHE/logs/$1.log
  mkdir -p "$CACHE/logs"
  attempt "${@:2}" >"$log" 2>&1 </dev/null
  [ "$STATUS" = 0 ] || { tail -n 30 "$log" >&2; die "$1 failed: the whole log is $log"; }
}

# require PROGRAM...: names everything that is missing at once, root and Debian included.
require() {
  local program missing=()
  [ "$(id -u)" = 0 ] || missing+=("root, to make namespaces and mounts: use a machine or VM that you can spare")
  [ -e /etc/debian_version ] || missing+=("Debian 12 or later, whose packages the images and the node are made of")
  for program; do
    command -v "$program" >/dev/null || missing+=("$program on PATH")
  done
  [ ${#missing[@]} = 0 ] || die "this needs:$(printf '\n  - %s' "${missing[@]}")"
}

install_packages() {
  local package missing=()
  for package; do
    [ "$(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || missing+=("$package")
  done
  [ ${#missing[@]} != 0 ] || return 0
  say "Installing with apt-get: ${missing[*]}"
  locked apt logged apt apt_install "${missing[@]}"
}

apt_install() {
  apt-get update
  DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=300 install -y --no-install-recommends "$@"
}

# debian_mirror LABEL: prints the address that this machine uses for the archive Debian or Debian-Security.
debian_mirror() {
  # shellcheck disable=SC2016
  local query=(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' "Label: $1")
  [ -n "$("${query[@]}")" ] || locked apt apt-get update >&2
  "${query[@]}" | sed -n 1p | grep . || die "apt has no source for the $1 archive: add one and run apt-get update"
}

# Cargo judges our crates fresh by file times alone, so a target folder that another checkout used could hand us
# that checkout's binaries. Dependencies stay built.
adopt_target_dir() {
  local owner=$CARGO_TARGET_DIR/checkout
  mkdir -p "$CARGO_TARGET_DIR"
  if [ -e "$owner" ] && [ "$(<"$owner")" != "$ROOT" ]; then
    rm -rf "$CARGO_TARGET_DIR"/{,*/}*/.fingerprint/sandboxrun*
  fi
  echo "$ROOT" >"$owner"
}
