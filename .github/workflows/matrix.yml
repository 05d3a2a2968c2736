name: Matrix

on:
  schedule:
    - cron: "47 4 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  list:
    runs-on: ubuntu-24.04
    outputs:
      parts: ${{ steps.list.outputs.parts }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - id: list
        run: echo "parts=$(e2e/matrix --list | jq --raw-input --null-input --compact-output '[inputs]')" >>"$GITHUB_OUTPUT"

  part:
    needs: list
    strategy:
      fail-fast: false
      matrix:
        part: ${{ fromJSON(needs.list.outputs.parts) }}
    runs-on: ubuntu-24.04
    timeout-minutes: 240
    # The local cluster wants Debian, root, the machine's own cgroups and a cache that is not on an overlay.
    container:
      image: rust:1.95-bookworm
      options: --privileged --cgroupns=host --init
      volumes: ["/mnt/cache:/cache"]
    env:
      SANDBOXRUN_CACHE: /cache
      CARGO_INCREMENTAL: "0"
      PART: ${{ matrix.part }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
          # The tests of an upgrade build the last release from the history.
          fetch-depth: 0
      - uses: actions/setup-go@v5
        with:
          go-version: "1.26"
          cache: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
          generate-run-shell: false
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - if: matrix.part == 'gateways'
        run: apt-get update && apt-get install -y --no-install-recommends default-jre-headless maven
      # The parts without a cluster expect the Debian packages that this installs, too.
      - run: e2e/cluster setup
      - if: matrix.part != 'kata'
        run: e2e/matrix "$PART"
      - if: matrix.part == 'kata'
        env:
          VERSION: 4.1.0
        run: |
          apt-get update && apt-get install -y --no-install-recommends zstd
          curl --fail --location --output /cache/kata.tar.zst \
            "$GITHUB_SERVER_URL/kata-containers/kata-containers/releases/download/$VERSION/kata-static-$VERSION-amd64.tar.zst"
          tar --extract --file /cache/kata.tar.zst --directory /cache
          e2e/matrix kata /cache/opt/kata
