#!/bin/sh
# `muster-agent join` enables the service. An upgrade restarts it if it runs, which drains nothing.
set -e
unit=/etc/systemd/system/muster-agent.service
[ "$1" = configure ] || exit 0

# An agent that had been downloaded hands over to the package.
if grep -qs '^ExecStart=/usr/local/bin/muster-agent run$' "$unit"; then
  sed -i 's|^ExecStart=/usr/local/bin/|ExecStart=/usr/bin/|' "$unit"
  rm -f /usr/local/bin/muster-agent
fi
[ ! -e /etc/muster/ticket ] || systemctl enable muster-agent.service
if [ -d /run/systemd/system ]; then
  systemctl daemon-reload
  [ ! -e /etc/muster/ticket ] || systemctl restart muster-agent.service
fi
