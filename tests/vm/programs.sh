#!/bin/sh
# Usage: programs.sh FOLDER
# Links kubelet, kube-proxy, coredns and flanneld into FOLDER/bin. Each is fetched or built once.
set -eu
folder=$1
kubernetes=$(sed -n 's/^pub const KUBERNETES_VERSION.*"\(.*\)";$/\1/p' "$(dirname "$0")/../src/binaries/mod.rs")
mkdir -p "$folder/bin"

# Each of these three takes the name of the program first.
from_conda() {
  program=$1 package=$2 version=$3
  prefix=$folder/$package-$version
  [ -x "$prefix/bin/$program" ] ||
    micromamba create -y -q -p "$prefix" --override-channels -c conda-forge "$package=$version"
  ln -sf "$prefix/bin/$program" "$folder/bin"
}

from_kubernetes_release() {
  program=$1 file=$folder/$1-$kubernetes
  if [ ! -x "$file" ]; then
    url=https://dl.k8s.io/release/v$kubernetes/bin/linux/amd64/$program
    curl -fsSL -o "$file" "$url"
    echo "$(curl -fsSL "$url.sha256")  $file" | sha256sum --check
    chmod +x "$file"
  fi
  ln -sf "$file" "$folder/bin/$program"
}

from_go_module() (
  program=$1 module=$2 version=$3 unwanted_imports=${4:-}
  file=$folder/$program-$version
  if [ ! -x "$file" ]; then
    command -v go >/dev/null ||
      { echo "vm-test: $program is built with Go, which is not on PATH: install it" >&2; exit 1; }
    work=$(mktemp -d)
    trap 'rm -r "$work"' EXIT
    cd "$work"
    go mod download "$module@$version"
    cp -r --no-preserve=mode "$(go env GOMODCACHE)/$module@$version/." .
    for import in $unwanted_imports; do sed -i "\\|/$import\"|d" main.go; done
    CGO_ENABLED=0 go build -ldflags='-s -w' -o "$file" .
  fi
  ln -sf "$file" "$folder/bin/$program"
)

if command -v micromamba >/dev/null; then
  from_conda kubelet kubernetes-node "$kubernetes"
  from_conda kube-proxy kubernetes-node "$kubernetes"
  from_conda coredns coredns 1.8.4
else
  from_kubernetes_release kubelet
  from_kubernetes_release kube-proxy
  from_go_module coredns github.com/coredns/coredns v1.15.0
fi
# k3s has neither of these back ends. One needs a cloud's SDK, and the other a C compiler.
from_go_module flanneld github.com/flannel-io/flannel v0.28.11 'backend/tencentvpc backend/udp'
