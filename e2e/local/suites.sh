# shellcheck shell=bash disable=SC2034
# The tiers of tests, as ./test and e2e/matrix run them from the root of the checkout.

export SANDBOXRUN_PROFILE=dev
unset SANDBOXRUN_{IMAGES,NODES,ENGINE,KUBERNETES,HELM,CHART,KATA}
# shellcheck source=e2e/local/settings.sh
. e2e/local/settings.sh

CARGO_TEST=(cargo test --locked --workspace --no-fail-fast)

# `e2e/matrix long` runs the Rust tests that have one of these in their name, and a plain ./test leaves them out.
LONG_TESTS=(
  company:: image_volumes:: kata:: limits:: release::
  no_fault_at_any_step chaos::twenty_runs
  outage::the_time_limit outage::a_run_outlives_leaders
  pool::behind_a_batch_of_1000
  verify::verify_finds verify::verify_passes
)

# targets_in FOLDER...: prints cargo's flag for each integration test in those folders.
targets_in() {
  find "$@" -maxdepth 1 -name '*.rs' -printf '--test=%f\n' | sed 's/\.rs$//'
  find "$@" -mindepth 2 -maxdepth 2 -name main.rs -printf '--test=%P\n' | sed 's|/main\.rs$||'
}

# The targets guest and matrix need what only parts of e2e/matrix set up.
mapfile -t UNIT_TARGETS < <(printf '%s\n' --lib --bins; targets_in crates/*/tests | grep -vx -- --test=guest)
[ ! -d tests ] || mapfile -t -O ${#UNIT_TARGETS[@]} UNIT_TARGETS < <(targets_in tests)
mapfile -t CLUSTER_TARGETS < <(targets_in e2e/tests | grep -vx -e --test=controller -e --test=disruptive -e --test=matrix)

# Makes the later commands mean that cluster, and not the user's.
use_cluster() {
  PATH=${PATH//"$STATE/bin:"/}
  SANDBOXRUN_CLUSTER=$1
  # shellcheck source=e2e/local/settings.sh
  . e2e/local/settings.sh
}

# Starts a new cluster that belongs to this checkout, and that ends when this script does.
start_own_cluster() {
  use_cluster "test-$(fingerprint <<<"$ROOT" | cut -c1-8)"
  trap 'e2e/cluster down' EXIT
  e2e/cluster down
  e2e/cluster up
}

# suite NAME COMMAND...: notes a failure and goes on, so that one suite does not hide the results of the later ones.
FAILED=()
suite() {
  local began=$SECONDS
  say "Testing: $1"
  "${@:2}" || FAILED+=("$1")
  say "$1 took $((SECONDS - began)) s"
}
