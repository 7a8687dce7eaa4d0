#!/bin/sh
# Usage: image.sh FOLDER VERSION OUTPUT ARCH...
# Packs FOLDER's static muster-linux-ARCH and agents into an OCI archive, muster:VERSION.
set -eu
umask 022
folder=$1 version=$2 output=$3
shift 3
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT
mkdir -p "$work/layout/blobs/sha256"
oci=application/vnd.oci.image

# The same files always give the same bytes.
pack() { tar --create --sort=name --mtime=@0 --owner=0 --group=0 --numeric-owner "$@"; }
digest() { sha256sum <"$1" | cut -d' ' -f1; }

# Stores standard input as a blob of the media type $1, and prints the fields that refer to it.
store() {
  cat >"$work/blob"
  printf '"mediaType":"%s.%s","digest":"sha256:%s","size":%s' "$oci" "$1" "$(digest "$work/blob")" "$(wc -c <"$work/blob")"
  mv "$work/blob" "$work/layout/blobs/sha256/$(digest "$work/blob")"
}

# Either architecture's scaler serves both agents, so that layer is shared.
for arch; do install -D -m 755 -t "$work/agents/agent" "$folder/muster-agent-linux-$arch"; done
pack --file="$work/agents.tar" --directory="$work/agents" agent
agents=$(gzip --no-name <"$work/agents.tar" | store layer.v1.tar+gzip)

manifests=
for arch; do
  install -m 755 "$folder/muster-linux-$arch" "$work/muster"
  pack --file="$work/scaler.tar" --directory="$work" muster
  scaler=$(gzip --no-name <"$work/scaler.tar" | store layer.v1.tar+gzip)
  platform="\"architecture\":\"$arch\",\"os\":\"linux\""
  config=$(
    store config.v1+json <<END
{$platform,"config":{"User":"65532:65532","Entrypoint":["/muster"],"Cmd":["run"]},
"rootfs":{"type":"layers","diff_ids":["sha256:$(digest "$work/agents.tar")","sha256:$(digest "$work/scaler.tar")"]}}
END
  )
  manifest=$(
    store manifest.v1+json <<END
{"schemaVersion":2,"mediaType":"$oci.manifest.v1+json","config":{$config},"layers":[{$agents},{$scaler}]}
END
  )
  manifests="${manifests:+$manifests,}{$manifest,\"platform\":{$platform}}"
done
index=$(echo "{\"schemaVersion\":2,\"mediaType\":\"$oci.index.v1+json\",\"manifests\":[$manifests]}" | store index.v1+json)

# containerd's annotation lets `ctr images import` and k3s's images folder give it the name that the chart asks for.
cat >"$work/layout/index.json" <<END
{"schemaVersion":2,"manifests":[{$index,"annotations":{
"org.opencontainers.image.ref.name":"$version","io.containerd.image.name":"docker.io/library/muster:$version"}}]}
END
echo '{"imageLayoutVersion":"1.0.0"}' >"$work/layout/oci-layout"
pack --file="$output" --directory="$work/layout" oci-layout index.json blobs
