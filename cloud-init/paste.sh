#!/bin/sh
# The download in the line that `muster invite` prints. Its lines are joined with "; " and put in single quotes.
# As in user-data.sh, a line that ends in "# web" or "# scaler" is kept only for that source of the agent.
# Arguments: the agent's URL and its amd64 and arm64 checksums, or else its path on each of $MUSTER_SERVERS and the
# checksum of the CA; then those of `muster-agent join`.
set -e
read -r t
u=$1 s=$2 m=amd64 d=$MUSTER_ROOT/usr
[ "$(uname -m)" != aarch64 ] || m=arm64
[ $m = amd64 ] || s=$3 # web
shift # web
shift 2
for a in "$d/bin/muster-agent" "$d/local/bin/muster-agent"; do [ ! -x "$a" ] || { echo "$t" | "$a" join "$@"; exit; }; done
mkdir -p "$d/local/bin"
a=$a.part
trap "rm -f \"\$a\" \"\$a.ca\"" EXIT
c() { curl -fgsS --connect-timeout 5 -y 30 "$@"; }
for k in $MUSTER_SERVERS; do c -k -o "$a.ca" "$k/cacerts" && echo "$s  $a.ca" | sha256sum -c --quiet && break; k=; done # scaler
[ -n "$k" ] || { echo "cannot reach the k3s server at any of $MUSTER_SERVERS: check the firewalls, or invite with --server-url" >&2; exit 1; } # scaler
u=$k$u # scaler
# shellcheck disable=SC2317,SC2329 # Only one of the two definitions is kept.
get() { c -L --retry 3 "$@"; } # web
get() { echo "header=\"Authorization: Bearer ${t#*::}\"" | c --retry 3 -K - --cacert "$a.ca" "$@"; } # scaler
s=$(get --url "$u/muster-agent-linux-$m.sha256") # scaler
get -o "$a" --url "$u/muster-agent-linux-$m"
echo "$s  $a" | sha256sum -c --quiet
chmod 755 "$a"
echo "$t" | "$a" join "$@"
