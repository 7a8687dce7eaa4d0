#!/bin/sh
# Builds release files into dist/. With arguments, only those parts: amd64, arm64, scaler, image.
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

# Builds the package $1 with the profile $2 for the architecture $3, as the static file $4.
static() (
  package=$1 profile=$2 arch=$3 binary=$4 cpu=x86_64
  [ "$arch" = amd64 ] || cpu=aarch64
  target=$cpu-unknown-linux-gnu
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
    cargo build --locked --package "$package" --profile "$profile" --target "$target" --target-dir "$build/$arch" \
    --config "target.$host.linker='cc'"
  cp "$build/$arch/$target/$profile/$package" "$binary"
  ! readelf --program-headers "$binary" | grep -q INTERP || fail "$binary is not static"
  [ "$(${emulator:+"$emulator"} "$binary" --version)" = "$package $version" ] || fail "$binary does not run"
)

agent() (
  arch=$1 binary=dist/muster-agent-linux-$1
  static muster-agent agent "$arch" "$binary"
  size=$(wc -c <"$binary")
  [ "$size" -le "$most_bytes" ] || fail "$binary has $size bytes, over its limit of $most_bytes"
  packaging/deb/build.sh "$binary" "$arch" "$version" "dist/muster-agent_${version}_$arch.deb"
)

[ $# -gt 0 ] || set -- amd64 arm64 scaler
for part; do
  case $part in
    amd64 | arm64) agent "$part" ;;
    image)
      for each in amd64 arm64; do
        agent "$each"
        static muster release "$each" "dist/muster-linux-$each"
      done
      packaging/image.sh dist "$version" dist/muster-image.tar
      ;;
    scaler)
      cargo build --locked --package muster --release --target-dir "$build/scaler"
      cp "$build/scaler/release/muster" dist/muster
      ;;
    *) fail "$part is not amd64, arm64, scaler or image" ;;
  esac
done
cd dist
sha256sum muster* >SHA256SUMS
wc -c muster*
