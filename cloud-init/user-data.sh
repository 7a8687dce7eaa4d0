#!/bin/sh
# The user data of every server. scaler/daemon/src/user_data.rs fills in the @fields@, and drops comments and indentation.
# A line that ends in "# web" or "# scaler" is kept only for that source of the agent, and one that ends in
# "# servers" only if there is a use for the list of k3s servers.
set -eu
ticket=@ticket@
export MUSTER_SERVERS=@servers@ # servers
url=@url@
amd64=@amd64@ # web
arm64=@arm64@ # web
ca=@ca@ # scaler
arch=@arch@
gateway=@gateway@
seconds=@seconds@
set -- @arguments@

root=${MUSTER_ROOT:-}
end=$(($(date +%s) + seconds))
retry() {
  until "$@"; do
    [ "$(date +%s)" -lt "$end" ] || { echo "muster: gave up on: $*" >&2; exit 1; }
    sleep 2
  done
}

# A private network's DHCP gives neither a default route nor DNS. The agent keeps both from here on.
if [ -n "$gateway" ]; then
  retry ip route replace default via "$gateway"
  if [ -d "$root/run/systemd/resolve" ]; then
    mkdir -p "$root/etc/systemd/resolved.conf.d"
    printf '[Resolve]\nDNS=185.12.64.1 185.12.64.2\n' >"$root/etc/systemd/resolved.conf.d/muster.conf"
    systemctl restart systemd-resolved
  else
    printf '\nnameserver 185.12.64.1\nnameserver 185.12.64.2\n' >>"$root/etc/resolv.conf"
  fi
fi

get() { curl -fgsS --connect-timeout 5 -y 30 "$@"; }
# The ticket goes only to a server whose CA is the pinned one.
ask() { echo "header=\"Authorization: Bearer ${ticket#*::}\"" | get -K - --cacert "$agent.ca" "$@"; } # scaler
is() { echo "$1  $2" | sha256sum -c --quiet; }
download() {
  case ${arch:-$(uname -m)} in arm64 | aarch64) arch=arm64 ;; *) arch=amd64 ;; esac
  from=$url/muster-agent-linux-$arch
  sum=$amd64 # web
  [ "$arch" = amd64 ] || sum=$arm64 # web
  get -L -o "$part" --url "$from" || return # web
  for s in $MUSTER_SERVERS ''; do # scaler
    [ "$s" ] || return # scaler
    get -k -o "$agent.ca" "$s/cacerts" && is "$ca" "$agent.ca" && # scaler
      sum=$(ask "$s$from.sha256") && ask -o "$part" "$s$from" && rm "$agent.ca" && break # scaler
  done # scaler
  is "$sum" "$part" && chmod 755 "$part" && mv "$part" "$agent"
}

agent=$root/usr/bin/muster-agent
[ -x "$agent" ] || agent=$root/usr/local/bin/muster-agent
if [ ! -x "$agent" ]; then
  [ -n "$url" ] || { echo "muster: this image has no muster-agent, and no agent URL was given" >&2; exit 1; } # web
  mkdir -p "${agent%/*}"
  part=$agent.part
  retry download
fi

# echo is built in, so the ticket is on no command line.
join() { echo "$ticket" | "$agent" join --no-wait "$@"; }
retry join "$@"
