#!/bin/sh
# The download in the line that `muster invite` prints. Its lines are joined with "; " and put in single quotes.
# Arguments: the agent's URL, its amd64 and arm64 checksums, then those of `muster-agent join`.
set -e
u=$1 s=$2 m=amd64 d=$MUSTER_ROOT/usr
[ "$(uname -m)" != aarch64 ] || s=$3 m=arm64
shift 3
for a in "$d/bin/muster-agent" "$d/local/bin/muster-agent"; do [ ! -x "$a" ] || exec "$a" join "$@"; done
mkdir -p "$d/local/bin"
a=$a.part
trap "rm -f \"\$a\"" EXIT
curl -fgsSL --retry 3 -o "$a" --url "$u/muster-agent-linux-$m"
echo "$s  $a" | sha256sum -c --quiet
chmod 755 "$a"
"$a" join "$@"
