//! What cloud controllers, and k3s's own node controller, do to Nodes.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};

use super::supervisor::node_password_secret;
use crate::api::{Api, Watch};
use crate::hetzner::{Hetzner, Server, Status};
use crate::json::Json;
use crate::process::Task;

const UNINITIALIZED: &str = "node.cloudprovider.kubernetes.io/uninitialized";
const SHUTDOWN: &str = "node.cloudprovider.kubernetes.io/shutdown";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum CloudController {
    /// Hetzner's, which also deletes the Node of a server that is gone.
    #[default]
    Hetzner,
    /// Hetzner's, but leaving it to Muster to delete Nodes.
    HetznerKeepingNodes,
    /// The one built into k3s.
    Embedded,
    None,
}

impl CloudController {
    pub(crate) fn run(self, admin: &Api, hetzner: &Hetzner) -> Task {
        let (admin, hetzner) = (admin.clone(), hetzner.clone());
        Task::spawn(async move {
            let mut watch = Watch::start(&admin, "nodes");
            let mut known = BTreeSet::new();
            loop {
                let nodes = watch.next(Duration::from_secs(1), |_| true).await;
                let present: BTreeSet<_> = nodes.iter().map(|node| node.name().to_owned()).collect();
                for gone in known.difference(&present) {
                    let _ = admin.delete("secrets", &format!("kube-system/{}", node_password_secret(gone))).await;
                }
                known = present;
                for node in &nodes {
                    // A conflict means the Node changed, and so that there is another pass.
                    let _ = self.reconcile(&admin, &hetzner, node).await;
                }
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        })
    }

    async fn reconcile(self, admin: &Api, hetzner: &Hetzner, node: &Value) -> Result<()> {
        match self {
            Self::Embedded if node.taint(UNINITIALIZED).is_some() => {
                let instance_type = node.label("node.kubernetes.io/instance-type").unwrap_or("k3s");
                let labels = json!({
                    "node.kubernetes.io/instance-type": instance_type,
                    "beta.kubernetes.io/instance-type": instance_type,
                });
                initialize(admin, node, &format!("k3s://{}", node.name()), labels).await
            }
            Self::Embedded | Self::None => Ok(()),
            Self::Hetzner | Self::HetznerKeepingNodes => {
                let server = match node["spec"]["providerID"].as_str() {
                    None => hetzner.server(node.name()),
                    Some(provider_id) => match provider_id.strip_prefix("hcloud://").map(str::parse) {
                        Some(Ok(id)) => hetzner.server_by_id(id),
                        _ => return Ok(()),
                    },
                };
                match server {
                    Some(server) => follow_server(admin, node, &server).await,
                    None if self == Self::Hetzner && !node.is_ready() => {
                        let unchanged = json!({"resourceVersion": node["metadata"]["resourceVersion"]});
                        admin.delete_with("nodes", node.name(), &json!({"preconditions": unchanged})).await.map(drop)
                    }
                    None => Ok(()),
                }
            }
        }
    }
}

async fn follow_server(admin: &Api, node: &Value, server: &Server) -> Result<()> {
    if node.taint(UNINITIALIZED).is_some() {
        let reported = [server.public_ipv4, server.private_ip()].map(|ip| ip.map(|ip| ip.to_string()));
        let provided = node["metadata"]["annotations"]["alpha.kubernetes.io/provided-node-ip"].text();
        let provided = provided.split(',').next().unwrap_or_default();
        if !provided.is_empty() && !reported.iter().flatten().any(|ip| ip == provided) {
            return Ok(());
        }
        let (server_type, region, zone) = (&server.server_type, server.location.name, server.location.zone);
        let labels = json!({
            "node.kubernetes.io/instance-type": server_type, "beta.kubernetes.io/instance-type": server_type,
            "topology.kubernetes.io/region": region, "failure-domain.beta.kubernetes.io/region": region,
            "topology.kubernetes.io/zone": zone, "failure-domain.beta.kubernetes.io/zone": zone,
            "instance.hetzner.cloud/provided-by": "cloud",
        });
        return initialize(admin, node, &format!("hcloud://{}", server.id), labels).await;
    }
    let mut taints = taints_but(node, SHUTDOWN);
    match (node.is_ready(), node.taint(SHUTDOWN)) {
        (false, None) if server.status == Status::Off => taints.push(json!({"key": SHUTDOWN, "effect": "NoSchedule"})),
        (true, Some(_)) => {}
        _ => return Ok(()),
    }
    update(admin, node, json!({}), json!({"taints": taints})).await
}

async fn initialize(admin: &Api, node: &Value, provider_id: &str, labels: Value) -> Result<()> {
    let provider_id = node["spec"]["providerID"].as_str().unwrap_or(provider_id);
    update(admin, node, labels, json!({"providerID": provider_id, "taints": taints_but(node, UNINITIALIZED)})).await
}

fn taints_but(node: &Value, key: &str) -> Vec<Value> {
    node["spec"]["taints"].items().iter().filter(|taint| taint["key"] != key).cloned().collect()
}

async fn update(admin: &Api, node: &Value, labels: Value, spec: Value) -> Result<()> {
    let metadata = json!({"labels": labels, "resourceVersion": node["metadata"]["resourceVersion"]});
    admin.patch("nodes", node.name(), &json!({"metadata": metadata, "spec": spec})).await.map(drop)
}
