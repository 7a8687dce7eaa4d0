//! What a person needs to see: how to use a lab, and why a scenario failed.

use std::fmt::Write;

use super::Lab;
use crate::host::CONSOLE;
use crate::process::tail;

impl Lab {
    /// Shell commands that point `kubectl` and `muster` at this lab.
    pub fn exports(&self) -> String {
        let mut variables = self.scaler.environment();
        variables.retain(|name, _| name.starts_with("HCLOUD_") || name.starts_with("MUSTER_"));
        variables.remove("MUSTER_IDENTITY");
        if self.is_bare {
            // The rest is for whoever installs the chart to choose.
            variables.retain(|name, _| name.starts_with("HCLOUD_") || super::chart::KEPT.contains(&name.as_str()));
            variables.remove("HCLOUD_TOKEN_FILE");
            variables.insert("HCLOUD_TOKEN".to_owned(), self.hetzner.token());
        }
        variables.insert("KUBECONFIG".to_owned(), self.cluster.admin_kubeconfig().display().to_string());
        let quote = |text: &str| shlex::try_quote(text).unwrap_or_default().into_owned();
        let kubectl = self.cluster.kubectl();
        let folders = [self.folder(), kubectl.parent().unwrap_or(&kubectl)].map(|it| quote(&it.to_string_lossy()));
        let lines = variables.iter().map(|(name, value)| format!("export {name}={}\n", quote(value)));
        lines.collect::<String>() + &format!("export PATH={}:\"$PATH\"\n", folders.join(":"))
    }

    /// The state of the cluster and the project.
    pub async fn overview(&self) -> String {
        let objects = self.kubectl(&["get", "nodepools,machines,nodes,pods", "--all-namespaces", "-o", "wide"]).await;
        let events = self.kubectl(&["get", "events", "--all-namespaces", "--sort-by=.metadata.resourceVersion"]).await;
        let mut text = format!("{}\n\n{}\n\n", tail(&objects.stdout, 60), tail(&events.stdout, 15));
        for server in self.servers().iter().take(20) {
            let _ = writeln!(
                text,
                "server {} {} {} {:?}",
                server.name, server.server_type, server.location.name, server.status
            );
        }
        text
    }

    /// The ends of the scaler's log, the newest machines' logs and the Hetzner ledger.
    pub fn logs(&self) -> String {
        let mut text = format!("--- scaler\n{}\n", tail(&self.scaler.log(), 50));
        for host in self.fleet.hosts().iter().rev().take(3) {
            for unit in [CONSOLE, "muster-agent", "k3s-agent"] {
                let _ = writeln!(text, "--- {} {unit}\n{}", host.name, tail(&host.log(unit), 12));
            }
        }
        let calls: Vec<_> = self
            .hetzner
            .ledger()
            .iter()
            .map(|it| format!("{:.3} {} {} {}", it.at, it.method, it.path, it.status))
            .collect();
        let _ = writeln!(text, "--- Hetzner\n{}", tail(&calls.join("\n"), 12));
        text + &format!("--- With MUSTER_LAB_KEEP=1, all logs stay in {}", self.folder().display())
    }
}
