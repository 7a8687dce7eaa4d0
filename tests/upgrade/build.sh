#!/bin/sh
# Usage: build.sh COMMIT
# Builds that commit's muster and muster-agent, once, and prints the folder that has them and its source.
#
# The folders beside this script hold what a release stored, and are never edited. For another release's samples, run
# `make upgrade-test` with MUSTER_LAB_KEEP=1, which leaves busy.json and the machines' files in the lab's folder.
set -eu
cd "$(dirname "$0")/../.."

mkdir -p "${CARGO_TARGET_DIR:-target}"
target=$(cd "${CARGO_TARGET_DIR:-target}" && pwd)
release=$target/releases/$1

if [ ! -e "$release/complete" ]; then
    if ! git cat-file -e "$1^{commit}"; then
        echo "this clone lacks the commit $1: run git fetch --unshallow" >&2
        exit 1
    fi
    rm -rf "$release"
    mkdir -p "$release/source"
    git archive "$1" | tar -x -m -C "$release/source"
    # The build folder is today's, so dependencies are reused, but the binaries go elsewhere. Cargo would take that
    # commit's crates for today's and overwrite them, were it not for another setting in the one that all depend on.
    (
        cd "$release/source"
        CARGO_BUILD_BUILD_DIR=$target CARGO_INCREMENTAL=0 cargo build --locked --target-dir "$release/target" \
            --config profile.dev.package.muster-shared.codegen-units=15 --workspace --bin muster --bin muster-agent
    )
    cp "$release/target/debug/muster" "$release/target/debug/muster-agent" "$release"
    rm -r "$release/target"
    touch "$release/complete"
fi
echo "$release"
