#!/bin/sh
# Builds release files into dist/. With arguments, only those parts: amd64, arm64, scaler, image,
# and image-amd64 or image-arm64 for an image that knows one architecture. `bench` builds what `make bench` measures.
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

# Builds the program $1 with the profile $2 for the architecture $3, as the static file $4.
# Further arguments go to cargo.
static() (
  program=$1 profile=$2 arch=$3 binary=$4 cpu=x86_64
  shift 4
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
    cargo build --locked --bin "$program" --profile "$profile" --target "$target" --target-dir "$build/$arch" \
    --config "target.$host.linker='cc'" "$@"
  cp "$build/$arch/$target/$profile/$program" "$binary"
  ! readelf --program-headers "$binary" | grep -q INTERP || fail "$binary is not static"
  [ "$(${emulator:+"$emulator"} "$binary" --version)" = "$program $version" ] || fail "$binary does not run"
)

agent() (
  arch=$1 binary=dist/muster-agent-linux-$1
  static muster-agent agent "$arch" "$binary" --package muster-agent
  size=$(wc -c <"$binary")
  [ "$size" -le "$most_bytes" ] || fail "$binary has $size bytes, over its limit of $most_bytes"
  packaging/deb/build.sh "$binary" "$arch" "$version" "dist/muster-agent_${version}_$arch.deb"
)

# Builds the archive $1 for the architectures that follow.
image() (
  output=$1
  shift
  for each; do
    agent "$each"
    static muster release "$each" "dist/muster-linux-$each" --package muster
  done
  packaging/image.sh dist "$version" "$output" "$@"
)

[ $# -gt 0 ] || set -- amd64 arm64 scaler
for part; do
  case $part in
    amd64 | arm64) agent "$part" ;;
    image) image dist/muster-image.tar amd64 arm64 ;;
    image-amd64 | image-arm64) image "dist/muster-$part.tar" "${part#image-}" ;;
    bench)
      arch=amd64
      [ "$(uname -m)" = x86_64 ] || arch=arm64
      mkdir -p "$build/bench"
      static muster-agent agent $arch "$build/bench/muster-agent" --package muster-agent
      static muster release $arch "$build/bench/muster" --package muster
      # With the scaler's package, dependencies have the same features, and are not built again.
      static planner-bench release $arch "$build/bench/planner-bench" --package muster-cases --package muster
      exit
      ;;
    scaler)
      cargo build --locked --package muster --release --target-dir "$build/scaler"
      cp "$build/scaler/release/muster" dist/muster
      ;;
    *) fail "$part is not amd64, arm64, scaler, image, image-amd64 or image-arm64" ;;
  esac
done
cd dist
sha256sum muster* >SHA256SUMS
wc -c muster*
