#!/bin/sh
# Builds release files into dist/. With arguments, only those parts: amd64, arm64, scaler.
set -eu
cd "$(dirname "$0")/.."
build=${MUSTER_DIST_TARGET:-${CARGO_TARGET_DIR:-target}/dist}
mkdir -p dist "$build"
build=$(cd "$build" && pwd)
version=$(sed -n 's/^version = "\(.*\)"$/\1/p' Cargo.toml)
most_bytes=$((8 * 1024 * 1024))

fail() {
  echo "dist: $*" >&2
  exit 1
}

has_target() { [ -d "$(rustc --print target-libdir --target "$1")" ]; }

# Puts a Rust with the standard library for $1 on PATH.
provide_target() {
  has_target "$1" && return
  if command -v micromamba >/dev/null; then
    rust=$(sed -n 's/^rust-version = "\(.*\)"$/\1.0/p' Cargo.toml)
    [ -x "$build/rust/bin/cargo" ] ||
      micromamba create -y -q -p "$build/rust" -c conda-forge "rust=$rust" "rust-std-$1=$rust"
    PATH=$build/rust/bin:$PATH
  else
    rustup target add "$1"
  fi
}

agent() (
  arch=$1 cpu=$2
  target=$cpu-unknown-linux-gnu
  binary=dist/muster-agent-linux-$arch
  linker=cc emulator=
  if [ "$(uname -m)" != "$cpu" ]; then
    linker=$cpu-linux-gnu-gcc
    command -v "$linker" >/dev/null || fail "$linker is missing: install Debian's crossbuild-essential-$arch"
    emulator=$(command -v "qemu-$cpu-static" || command -v "qemu-$cpu") ||
      fail "qemu-$cpu is missing: install Debian's qemu-user-static"
  fi
  host=$(rustc --print host-tuple)
  provide_target "$target"
  # Not position-independent: relocations would add half a MiB to the file, and as much to resident memory.
  RUSTFLAGS="-C target-feature=+crt-static -C relocation-model=static -C linker=$linker" \
    cargo build --locked --package muster-agent --profile agent --target "$target" --target-dir "$build/$arch" \
    --config "target.$host.linker='cc'"
  cp "$build/$arch/$target/agent/muster-agent" "$binary"
  size=$(wc -c <"$binary")
  [ "$size" -le "$most_bytes" ] || fail "$binary has $size bytes, over its limit of $most_bytes"
  ! readelf --program-headers "$binary" | grep -q INTERP || fail "$binary is not static"
  [ "$(${emulator:+"$emulator"} "$binary" --version)" = "muster-agent $version" ] || fail "$binary does not run"
  packaging/deb/build.sh "$binary" "$arch" "$version" "dist/muster-agent_${version}_$arch.deb"
)

[ $# -gt 0 ] || set -- amd64 arm64 scaler
for part; do
  case $part in
    amd64) agent amd64 x86_64 ;;
    arm64) agent arm64 aarch64 ;;
    scaler)
      cargo build --locked --package muster --release --target-dir "$build/scaler"
      cp "$build/scaler/release/muster" dist/muster
      ;;
    *) fail "$part is not amd64, arm64 or scaler" ;;
  esac
done
cd dist
sha256sum muster* >SHA256SUMS
wc -c muster*
