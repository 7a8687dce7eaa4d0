//! The iptables rules that outlive k3s. Those of a `hostPort` would go on sending the machine's own ports to a dead pod.

use std::collections::BTreeSet;

use anyhow::Result;
use tracing::debug;

use super::data_folder;
use crate::host::Host;

const OWN_CHAINS: [&str; 2] = ["KUBE-", "FLANNEL-"];
/// Podman and nerdctl use CNI's chains too, so k3s's are known by the name of its network in a rule's comment.
const OWN_NETWORK: &str = r#"name: \"cbr0\""#;
const SCRIPT: &str = "/run/muster-iptables";

pub async fn remove_rules(host: &Host) -> Result<()> {
    // k3s brings its own iptables, for a machine that has none.
    let bundled = format!("{}/data/current/bin/aux/", data_folder(host)?);
    for folder in ["", &host.path(&bundled).to_string_lossy()] {
        for iptables in ["iptables", "ip6tables"] {
            remove_with(host, &format!("{folder}{iptables}")).await?;
        }
    }
    Ok(())
}

async fn remove_with(host: &Host, iptables: &str) -> Result<()> {
    let saved = host.run(&format!("{iptables}-save"), &[]).await;
    let saved = saved.inspect_err(|error| debug!("{error:#}")).unwrap_or_default();
    let script: String = saved.split("\nCOMMIT").filter_map(removal).collect();
    if script.is_empty() {
        return Ok(());
    }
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
        if !own.contains(first_word(rule)) && target(rule).is_some_and(|chain| own.contains(chain)) {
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
    rule.rsplit_once(" -j ").map(|(_, target)| target)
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
:KUBE-NODEPORTS - [0:0]
:KUBE-SERVICES - [0:0]
-A PREROUTING -i flannel.1 -m comment --comment "before KUBE-SERVICES" -j ACCEPT
-A PREROUTING -j KUBE-SERVICES
-A PREROUTING -j CNI-HOSTPORT-DNAT
-A CNI-HOSTPORT-DNAT -m comment --comment "dnat name: \"cbr0\" id: \"a\"" -j CNI-DN-1
-A CNI-HOSTPORT-DNAT -m comment --comment "dnat name: \"podman\" id: \"b\"" -j CNI-DN-2
-A KUBE-SERVICES -j KUBE-NODEPORTS"#;
        let script = r#"*nat
-D PREROUTING -j KUBE-SERVICES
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
