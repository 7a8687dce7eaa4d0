//! The iptables rules that outlive k3s. Those of a `hostPort` would go on sending the machine's own ports to a dead pod.

use std::collections::BTreeSet;

use anyhow::Result;
use tracing::{debug, warn};

use super::data_folder;
use crate::host::Host;

/// How the kubelet, kube-proxy, kube-router and flannel begin their names. An owner may have a `KUBE-ADMINS`.
const OWN_CHAINS: [&str; 24] = [
    "FLANNEL-FWD",
    "FLANNEL-POSTRTG",
    "KUBE-EXT-",
    "KUBE-EXTERNAL-SERVICES",
    "KUBE-FIREWALL",
    "KUBE-FORWARD",
    "KUBE-FW-",
    "KUBE-IPTABLES-HINT",
    "KUBE-IPVS-",
    "KUBE-KUBELET-CANARY",
    "KUBE-LOAD-BALANCER",
    "KUBE-MARK-",
    "KUBE-NODE-PORT",
    "KUBE-NODEPORTS",
    "KUBE-NWPLCY-",
    "KUBE-POD-FW-",
    "KUBE-POSTROUTING",
    "KUBE-PROXY-",
    "KUBE-ROUTER-",
    "KUBE-SEP-",
    "KUBE-SERVICES",
    "KUBE-SOURCE-RANGES-",
    "KUBE-SVC-",
    "KUBE-SVL-",
];
/// Of the one rule that jumps to none of those.
const OWN_COMMENT: &str = r#"--comment "KUBE-ROUTER rule"#;
/// Podman and nerdctl use CNI's chains too, so k3s's are known by the name of its network in a rule's comment.
const OWN_NETWORK: &str = r#"name: \"cbr0\""#;
const SCRIPT: &str = "/run/muster-iptables";

/// Each table is cleared as a whole or left as it is. One that fails is warned of, and holds up no other.
pub async fn remove_rules(host: &Host) -> Result<()> {
    // k3s brings its own iptables, for a machine that has none.
    let bundled = format!("{}/data/current/bin/aux/", data_folder(host)?);
    for folder in ["", &host.path(&bundled).to_string_lossy()] {
        for iptables in ["iptables", "ip6tables"].map(|name| format!("{folder}{name}")) {
            let saved = host.run(&format!("{iptables}-save"), &[]).await;
            let saved = saved.inspect_err(|error| debug!("{error:#}")).unwrap_or_default();
            for script in saved.split("\nCOMMIT").filter_map(removal) {
                if let Err(error) = restore(host, &iptables, &script).await {
                    warn!("some of k3s's iptables rules last until the next reboot: {error:#}");
                }
            }
        }
    }
    Ok(())
}

async fn restore(host: &Host, iptables: &str, script: &str) -> Result<()> {
    host.write(SCRIPT, script.as_bytes(), 0o600)?;
    // With `--noflush` the owner's rules are not written anew.
    let arguments = ["--noflush", "--wait=10", &host.path(SCRIPT).display().to_string()];
    let restored = host.run(&format!("{iptables}-restore"), &arguments).await;
    host.remove(SCRIPT)?;
    restored.map(drop)
}

/// What `iptables-restore` needs to take k3s's chains, and the jumps to them, out of one saved table.
fn removal(table: &str) -> Option<String> {
    let header = table.lines().find(|line| line.starts_with('*'))?;
    let rules: Vec<_> = table.lines().filter_map(|line| line.strip_prefix("-A ")).collect();
    let is_own = |chain: &&str| {
        let serves_own_pod = |rule: &&str| rule.contains(OWN_NETWORK) && target(rule) == Some(chain);
        OWN_CHAINS.iter().any(|prefix| chain.starts_with(prefix)) || rules.iter().any(serves_own_pod)
    };
    let chains = table.lines().filter_map(|line| line.strip_prefix(':')).map(first_word);
    let own: BTreeSet<_> = chains.filter(is_own).collect();
    if own.is_empty() {
        return None;
    }

    let mut lines = vec![header.to_string()];
    for rule in rules {
        let is_own_rule = rule.contains(OWN_COMMENT) || target(rule).is_some_and(|chain| own.contains(chain));
        if is_own_rule && !own.contains(first_word(rule)) {
            lines.push(format!("-D {rule}"));
        }
    }
    // A chain can go only once no other jumps to it.
    lines.extend(own.iter().map(|chain| format!("-F {chain}")));
    lines.extend(own.iter().map(|chain| format!("-X {chain}")));
    Some(lines.join("\n") + "\nCOMMIT\n")
}

fn first_word(line: &str) -> &str {
    line.split(' ').next().unwrap_or_default()
}

fn target(rule: &str) -> Option<&str> {
    rule.rsplit_once(" -j ").or_else(|| rule.rsplit_once(" -g ")).map(|(_, target)| target)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_chains_of_k3s_and_the_jumps_to_them_go() {
        let table = r#"
*nat
:PREROUTING ACCEPT [0:0]
:CNI-DN-1 - [0:0]
:CNI-DN-2 - [0:0]
:CNI-HOSTPORT-DNAT - [0:0]
:KUBE-ADMINS - [0:0]
:KUBE-NODEPORTS - [0:0]
:KUBE-SERVICES - [0:0]
-A PREROUTING -i flannel.1 -m comment --comment "before KUBE-SERVICES" -j ACCEPT
-A PREROUTING -j KUBE-ADMINS
-A PREROUTING -j KUBE-SERVICES
-A PREROUTING -i eth1 -g KUBE-SERVICES
-A PREROUTING -m comment --comment "KUBE-ROUTER rule to accept" -j ACCEPT
-A PREROUTING -j CNI-HOSTPORT-DNAT
-A CNI-HOSTPORT-DNAT -m comment --comment "dnat name: \"cbr0\" id: \"a\"" -j CNI-DN-1
-A CNI-HOSTPORT-DNAT -m comment --comment "dnat name: \"podman\" id: \"b\"" -j CNI-DN-2
-A KUBE-SERVICES -j KUBE-NODEPORTS"#;
        let script = r#"*nat
-D PREROUTING -j KUBE-SERVICES
-D PREROUTING -i eth1 -g KUBE-SERVICES
-D PREROUTING -m comment --comment "KUBE-ROUTER rule to accept" -j ACCEPT
-D CNI-HOSTPORT-DNAT -m comment --comment "dnat name: \"cbr0\" id: \"a\"" -j CNI-DN-1
-F CNI-DN-1
-F KUBE-NODEPORTS
-F KUBE-SERVICES
-X CNI-DN-1
-X KUBE-NODEPORTS
-X KUBE-SERVICES
COMMIT
"#;
        assert_eq!(removal(table).unwrap(), script);
        assert_eq!(removal("*filter\n:INPUT DROP [0:0]\n:DOCKER - [0:0]\n-A INPUT -j DOCKER"), None);
    }
}
