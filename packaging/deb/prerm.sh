#!/bin/sh
# Removing the package leaves the node in its cluster. `muster-agent leave` takes it out.
set -e
[ "$1" = remove ] || exit 0
systemctl disable muster-agent.service
[ ! -d /run/systemd/system ] || systemctl stop muster-agent.service
