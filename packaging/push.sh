#!/bin/sh
# Usage: push.sh REPOSITORY [OPTION...]
# Pushes the image that `make image` built, with both architectures. Further options go to `skopeo copy`.
# Its tag is TAG, or else the version.
set -eu
cd "$(dirname "$0")/.."
version=$(sed -n 's/^version = "\(.*\)"$/\1/p' Cargo.toml)
tag=${TAG:-$version}

fail() {
  echo "push: $*" >&2
  exit 1
}

[ $# -gt 0 ] || fail "name a repository: make push REPOSITORY=registry.example.com/muster"
repository=$1
shift
command -v skopeo >/dev/null || fail "skopeo is missing: install Debian's skopeo"
[ -f dist/muster-image.tar ] || fail "there is no dist/muster-image.tar: run make image"
skopeo copy --all --preserve-digests "$@" oci-archive:dist/muster-image.tar "docker://$repository:$tag"
echo "Install it with: --set image.repository=$repository --set-string image.tag=$tag"
