# shellcheck shell=bash
# Writes images into the OCI layout at $LAYOUT. Layers are uncompressed and linked, not copied, so this takes no time.

MEDIA=application/vnd.oci.image
# These match the Dockerfile's.
RUNTIME_CONFIG='{"User": "65532:65532", "WorkingDir": "/work", "Cmd": ["bash"],
  "Env": ["PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"]}'
OPERATOR_CONFIG='{"User": "65532:65532", "Entrypoint": ["/usr/local/bin/sandboxrun"], "Env": ["PATH=/usr/local/bin"]}'

new_layout() {
  LAYOUT=$1
  rm -rf "$LAYOUT"
  mkdir -p "$LAYOUT/blobs/sha256"
  echo '{"imageLayoutVersion": "1.0.0"}' >"$LAYOUT/oci-layout"
  echo '{"schemaVersion": 2, "manifests": []}' >"$LAYOUT/index.json"
}

# binary_layer FILE PATH: prints the path of a layer that holds FILE at PATH. The same bytes give the same layer.
binary_layer() {
  local layer=$1.tar staging=$1.root
  if [ ! "$layer.sha256" -nt "$1" ]; then
    rm -rf "$staging"
    mkdir -p "$staging${2%/*}"
    ln "$1" "$staging$2"
    tar -C "$staging" -cf "$layer" --owner=0 --group=0 --numeric-owner --mode=0755 --mtime=@0 "$(cut -d/ -f2 <<<"$2")"
    rm -r "$staging"
    openssl dgst -sha256 -r "$layer" | cut -c1-64 >"$layer.sha256"
  fi
  echo "$layer"
}

# descriptor TYPE SHA256
descriptor() {
  printf '{"mediaType": "%s", "digest": "sha256:%s", "size": %s}\n' "$MEDIA.$1" "$2" \
    "$(stat -Lc %s "$LAYOUT/blobs/sha256/$2")"
}

# add_document TYPE JSON: stores it and prints its descriptor.
add_document() {
  local sum
  sum=$(sha256sum <<<"$2" | cut -c1-64)
  echo "$2" >"$LAYOUT/blobs/sha256/$sum"
  descriptor "$1" "$sum"
}

# add_image NAME CONFIG LAYER...
add_image() {
  local layer sum layers='' ids='' config manifest
  for layer in "${@:3}"; do
    sum=$(<"$layer.sha256")
    ln -sf "$layer" "$LAYOUT/blobs/sha256/$sum"
    layers+=${layers:+,}$(descriptor layer.v1.tar "$sum")
    ids+=${ids:+,}\"sha256:$sum\"
  done
  config=$(add_document config.v1+json "{\"architecture\": \"$(dpkg --print-architecture)\", \"os\": \"linux\",
    \"config\": $2, \"rootfs\": {\"type\": \"layers\", \"diff_ids\": [$ids]}}")
  manifest=$(add_document manifest.v1+json "{\"schemaVersion\": 2, \"mediaType\": \"$MEDIA.manifest.v1+json\",
    \"config\": $config, \"layers\": [$layers]}")
  jq --argjson manifest "$manifest" --arg name "$1" '.manifests += [$manifest + {annotations: {
    "org.opencontainers.image.ref.name": $name, "io.containerd.image.name": "localhost/sandboxrun/\($name):dev"}}]' \
    "$LAYOUT/index.json" >"$LAYOUT/index.new"
  mv "$LAYOUT/index.new" "$LAYOUT/index.json"
}

# add_product_images BINARIES RUNTIME...: adds the operator and those runtimes, with the binaries of that folder on top.
add_product_images() {
  local supervisor operator name below layers
  supervisor=$(binary_layer "$1/sandboxrun-supervisor" /sandboxrun/supervisor)
  operator=$(binary_layer "$1/sandboxrun" /usr/local/bin/sandboxrun)
  below=$("$ROOT/images/layers" operator)
  add_image operator "$OPERATOR_CONFIG" "$below" "$supervisor" "$operator"
  for name in "${@:2}"; do
    below=$("$ROOT/images/layers" "$name")
    mapfile -t layers <<<"$below"
    add_image "$name" "$RUNTIME_CONFIG" "${layers[@]}" "$supervisor"
  done
}
