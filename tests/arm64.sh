#!/bin/sh
# Runs dist's arm64 scaler and agent on the lab, emulated by qemu-user.
set -eu
cd "$(dirname "$0")/.."
product=$(mktemp -d)
trap 'rm -r "$product"' EXIT
cp dist/muster-linux-arm64 "$product/muster"
cp dist/muster-agent-linux-arm64 "$product/muster-agent"
export MUSTER_LAB_ARM64="$product"
set -- cargo test --locked --workspace --test scenarios arm64:: -- --ignored

if "$product/muster" --version >/dev/null 2>&1; then
  "$@"
else
  # The kernel does not hand such programs to qemu. From Linux 6.7 on, a user namespace can ask for that by itself.
  # shellcheck disable=SC2016 # The inner shell expands it.
  unshare --map-root-user --mount sh -ec '
    mount -t binfmt_misc none /proc/sys/fs/binfmt_misc
    cat /usr/lib/binfmt.d/qemu-aarch64.conf >/proc/sys/fs/binfmt_misc/register
    exec "$@"' - "$@"
fi
