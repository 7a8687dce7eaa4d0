#!/bin/sh
# Usage, as root: image.sh FOLDER KUBELET DEB
# Makes a Debian 12 with cloud-init in FOLDER: vmlinuz, initrd.img, stock.img, and baked.img, which has the .deb and k3s.
set -eu
folder=$1 kubelet=$2 deb=$3
here=$(cd "$(dirname "$0")" && pwd)
tree=$folder/tree

# The system itself is kept between runs, until this script changes.
stamp=$(cat "$0" "$kubelet" | sha256sum)
if [ "$(cat "$folder/stamp" 2>/dev/null)" != "$stamp" ]; then
  rm -rf --one-file-system "$tree" "$folder/stamp"
  # unattended-upgrades is the package that caps logind's delay at 30 s.
  mmdebstrap --variant=minbase --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
    --include='systemd-sysv udev dbus cloud-init linux-image-cloud-amd64 ifupdown isc-dhcp-client iproute2 curl sudo
      containerd runc containernetworking-plugins iptables busybox-static openssl qemu-guest-agent unattended-upgrades' \
    bookworm "$tree" ${MUSTER_DEBIAN_MIRROR:+"$MUSTER_DEBIAN_MIRROR"}

  # With Hetzner in its firmware, cloud-init would otherwise call the metadata address.
  echo '{datasource_list: [NoCloud, None], locale: false}' >"$tree/etc/cloud/cloud.cfg.d/99-lab.cfg"
  echo 'source /etc/network/interfaces.d/*' >"$tree/etc/network/interfaces"
  # Like that of a Hetzner private network, the lease for this subnet brings no default route and no DNS.
  # shellcheck disable=SC2016 # dhclient's variables.
  echo 'case ${new_ip_address:-} in 10.0.1.*) unset new_routers new_domain_name_servers ;; esac' \
    >"$tree/etc/dhcp/dhclient-enter-hooks.d/private-network"
  echo '/dev/vda / ext4 defaults 0 0' >"$tree/etc/fstab"
  for file in apt/sources.list machine-id resolv.conf; do : >"$tree/etc/$file"; done
  rm -f "$tree/var/lib/dbus/machine-id"
  systemctl --root="$tree" mask containerd.service unattended-upgrades.service apt-daily.timer apt-daily-upgrade.timer
  install -D -m 755 "$kubelet" "$tree/opt/lab/kubelet"

  # One image of busybox serves as pause container and as workload.
  layer=$folder/layer
  mkdir -p "$layer/root/bin"
  cp "$tree/bin/busybox" "$layer/root/bin"
  for applet in sh sleep wget; do ln -sf busybox "$layer/root/bin/$applet"; done
  tar -C "$layer/root" -cf "$layer/layer.tar" .
  printf '{"architecture":"amd64","os":"linux","config":{"Cmd":["/bin/sleep","inf"]},"rootfs":{"type":"layers","diff_ids":["sha256:%s"]}}' \
    "$(sha256sum <"$layer/layer.tar" | cut -d' ' -f1)" >"$layer/config.json"
  echo '[{"Config":"config.json","RepoTags":["example.invalid/app:1"],"Layers":["layer.tar"]}]' >"$layer/manifest.json"
  tar -C "$layer" -cf "$tree/opt/lab/image.tar" manifest.json config.json layer.tar
  rm -r "$layer"

  cp "$tree"/boot/vmlinuz-* "$folder/vmlinuz"
  cp "$tree"/boot/initrd.img-* "$folder/initrd.img"
  rm -f "$folder/stock.img"
  mke2fs -q -t ext4 -d "$tree" "$folder/stock.img" 6G
  echo "$stamp" >"$folder/stamp"
fi

# The same script that the Packer recipe runs.
baked=$folder/baked
rm -rf --one-file-system "$baked" "$folder/baked.img"
cp -a "$tree" "$baked"
cp "$deb" "$baked/tmp/muster-agent.deb"
cp "$deb" "$baked/opt/lab/muster-agent.deb"
cp "$here/../../cloud-init/bake.sh" "$baked/tmp"
k3s=$(sed -n 's/^pub const K3S_VERSION.*"\(.*\)";$/\1/p' "$here/../src/lib.rs")
mkdir "$baked/tmp/$k3s"
sed "s/@version@/$k3s/" "$here/k3s.py" >"$baked/tmp/$k3s/k3s"
(cd "$baked/tmp/$k3s" && sha256sum k3s >sha256sum-amd64.txt)
K3S_VERSION=$k3s K3S_MIRROR=file:///tmp TMPDIR=/tmp chroot "$baked" sh /tmp/bake.sh /tmp/muster-agent.deb
mke2fs -q -t ext4 -d "$baked" "$folder/baked.img" 6G
rm -rf --one-file-system "$baked"
chmod a+r "$folder"/*.img "$folder/vmlinuz"
