#!/bin/sh
# Usage, as root: baked-image.sh FOLDER DEB [K3S]
# Bakes the .deb and k3s into a copy of the stock system, with the script that the Packer recipe runs.
set -eu
folder=$1 deb=$2 real_k3s=${3:-}
here=$(dirname "$0")

baked=$folder/baked
rm -rf --one-file-system "$baked" "$folder/baked.img"
cp -a "$folder/tree" "$baked"
cp "$deb" "$baked/tmp/muster-agent.deb"
cp "$deb" "$baked/opt/lab/muster-agent.deb"
cp "$here/../../cloud-init/bake.sh" "$baked/tmp"
if [ -n "$real_k3s" ]; then
  k3s=$("$real_k3s" --version | awk '/^k3s version/ {print $3}')
  install -D "$real_k3s" "$baked/tmp/$k3s/k3s"
else
  k3s=$(sed -n 's/^pub const K3S_VERSION.*"\(.*\)";$/\1/p' "$here/../src/lib.rs")
  mkdir "$baked/tmp/$k3s"
  sed "s/@version@/$k3s/" "$here/k3s.py" >"$baked/tmp/$k3s/k3s"
fi
(cd "$baked/tmp/$k3s" && sha256sum k3s >sha256sum-amd64.txt)
K3S_VERSION=$k3s K3S_MIRROR=file:///tmp TMPDIR=/tmp chroot "$baked" sh /tmp/bake.sh /tmp/muster-agent.deb
mke2fs -q -t ext4 -d "$baked" "$folder/baked.img" 6G
rm -rf --one-file-system "$baked"
