#!/bin/sh
# Installs what the VM test needs on Debian or Ubuntu for amd64, makes its disks, and runs it.
# Arguments go to muster-vm-test.
set -eu
cd "$(dirname "$0")/../.."
folder=${XDG_CACHE_HOME:-$HOME/.cache}/muster-lab/vm
mkdir -p "$folder"
PATH=$PATH:/usr/sbin
sudo=
[ "$(id -u)" = 0 ] || { sudo=sudo && sudo --validate; }

missing=
for package in qemu-system-x86 mmdebstrap debian-archive-keyring e2fsprogs iproute2 dnsmasq-base iptables nftables; do
  [ "$(dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>/dev/null)" = installed ] ||
    missing="$missing $package"
done
if [ -n "$missing" ]; then
  $sudo apt-get update
  # shellcheck disable=SC2086 # One word a package.
  $sudo env DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends $missing
fi

tests/vm/programs.sh "$folder"

# Side by side, since each keeps to one core for much of its time.
$sudo env MUSTER_DEBIAN_MIRROR="${MUSTER_DEBIAN_MIRROR:-}" tests/vm/stock-image.sh "$folder" &
image=$!
packaging/dist.sh image-amd64 || { wait; exit 1; }
wait "$image"
deb=dist/muster-agent_$(dist/muster-agent-linux-amd64 --version | cut -d' ' -f2)_amd64.deb
$sudo tests/vm/baked-image.sh "$folder" "$deb" "${MUSTER_TEST_K3S:-}"

# As root, for the network namespace. An emulated machine takes minutes to reboot.
exec $sudo env PATH="$PATH" XDG_CACHE_HOME="${folder%/*/*}" MUSTER_LAB_PATIENCE="${MUSTER_LAB_PATIENCE:-1200}" \
  MUSTER_LAB_KEEP="${MUSTER_LAB_KEEP:-}" MUSTER_TEST_K3S="${MUSTER_TEST_K3S:-}" \
  "${CARGO_TARGET_DIR:-target}/debug/muster-vm-test" "$folder" dist "$@"
