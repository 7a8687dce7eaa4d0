#!/bin/sh
# Usage, as root on a Debian or Ubuntu that is about to become an image: bake.sh DEB
# With K3S_VERSION set, k3s is baked in too, from K3S_MIRROR or its GitHub releases.
set -eu
if [ -e /etc/muster/ticket ] || [ -e /etc/rancher/node/password ]; then
  echo "bake: this machine has joined a cluster, and every server made from it would be that node: use a fresh one" >&2
  exit 1
fi

dpkg --install "$1" || { apt-get update && apt-get install --yes --fix-broken && dpkg --install "$1"; }
rm "$1"

if [ -n "${K3S_VERSION:-}" ]; then
  arch=$(dpkg --print-architecture)
  asset=k3s-$arch
  [ "$arch" != amd64 ] || asset=k3s
  release=${K3S_MIRROR:-https://github.com/k3s-io/k3s/releases/download}/$(echo "$K3S_VERSION" | sed 's/+/%2B/')
  cd "$(mktemp -d)"
  curl -fsSL --connect-timeout 10 --retry 5 -O "$release/$asset" -O "$release/sha256sum-$arch.txt"
  grep " $asset\$" "sha256sum-$arch.txt" | sha256sum --check
  install -m 755 "$asset" /usr/local/bin/k3s
  rm -r "$PWD"
  cd /
fi

# Each server gets these anew at its first boot.
if command -v cloud-init >/dev/null; then cloud-init clean --logs; fi
rm -f /etc/ssh/ssh_host_* /root/.ssh/authorized_keys /var/lib/dbus/machine-id /var/lib/systemd/random-seed
: >/etc/machine-id
sync
