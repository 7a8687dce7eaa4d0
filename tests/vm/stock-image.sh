#!/bin/sh
# Usage, as root: stock-image.sh FOLDER
# Makes a Debian 12 with cloud-init in FOLDER: tree, vmlinuz, initrd.img and stock.img.
# It also leaves busybox.tar, the one layer of the image that pods run.
set -eu
folder=$1
tree=$folder/tree
set -- "$folder/bin/kubelet" "$folder/bin/kube-proxy" "$folder/bin/flanneld"

# It is kept between runs, until this script or one of those programs changes.
stamp=$(cat "$0" "$@" | sha256sum)
[ "$(cat "$folder/stamp" 2>/dev/null)" != "$stamp" ] || exit 0

rm -rf --one-file-system "$tree" "$folder/stamp"
# The network is set up as on Ubuntu. unattended-upgrades is the package that caps logind's delay at 30 s.
mmdebstrap --variant=minbase --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
  --include='systemd-sysv udev dbus cloud-init linux-image-cloud-amd64 netplan.io systemd-resolved libnss-resolve
    iproute2 curl sudo containerd runc containernetworking-plugins iptables busybox-static openssl
    qemu-guest-agent unattended-upgrades' \
  bookworm "$tree" ${MUSTER_DEBIAN_MIRROR:+"$MUSTER_DEBIAN_MIRROR"}

# With Hetzner in its firmware, cloud-init would otherwise call the metadata address.
echo '{datasource_list: [NoCloud, None], locale: false}' >"$tree/etc/cloud/cloud.cfg.d/99-lab.cfg"
echo '/dev/vda / ext4 defaults 0 0' >"$tree/etc/fstab"
for file in apt/sources.list machine-id; do : >"$tree/etc/$file"; done
ln -sf ../run/systemd/resolve/stub-resolv.conf "$tree/etc/resolv.conf"
rm -f "$tree/var/lib/dbus/machine-id"
systemctl --root="$tree" enable systemd-networkd.service
systemctl --root="$tree" mask containerd.service unattended-upgrades.service apt-daily.timer apt-daily-upgrade.timer
install -D -m 755 -t "$tree/opt/lab" "$@"

layer=$folder/layer
rm -rf "$layer"
install -d -m 755 "$layer" "$layer/bin"
install -d -m 1777 "$layer/tmp"
install -m 755 "$tree/bin/busybox" "$layer/bin"
for applet in $("$layer/bin/busybox" --list | grep -vx busybox); do ln -s busybox "$layer/bin/$applet"; done
tar -C "$layer" -cf "$folder/busybox.tar" .
rm -r "$layer"

cp "$tree"/boot/vmlinuz-* "$folder/vmlinuz"
cp "$tree"/boot/initrd.img-* "$folder/initrd.img"
rm -f "$folder/stock.img"
mke2fs -q -t ext4 -d "$tree" "$folder/stock.img" 6G
echo "$stamp" >"$folder/stamp"
