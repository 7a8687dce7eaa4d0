//! What cloud controllers, and k3s's own node controller, do to Nodes.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};

use crate::api::{Api, Watch};
use crate::hetzner::{Hetzner, Server, Status};
use crate::json::Json;
use crate::k3s::addresses::PROVIDED_NODE_IP;
use crate::process::Task;

pub const HETZNER_DEPLOYMENT: &str = "hcloud-cloud-controller-manager";
pub const UNINITIALIZED: &str = "node.cloudprovider.kubernetes.io/uninitialized";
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

/// What the variables of its Deployment tell Hetzner's cloud controller.
#[derive(Clone, Copy)]
pub struct HetznerSettings {
    pub has_network: bool,
    pub makes_routes: bool,
    pub is_dual_stack: bool,
}

impl HetznerSettings {
    pub fn watch(admin: &Api) -> Watch {
        Watch::start(admin, &format!("deployments?fieldSelector=metadata.name={HETZNER_DEPLOYMENT}"))
    }

    /// Without a Deployment it has a network, and makes no routes.
    pub fn of(deployments: &Watch) -> Self {
        let Some(deployment) = deployments.objects().pop() else {
            return Self { has_network: true, makes_routes: false, is_dual_stack: false };
        };
        let variables = deployment["spec"]["template"]["spec"]["containers"][0]["env"].items();
        let variable = |name: &str| variables.iter().find(|it| it["name"] == name).map(|it| it["value"].text());
        let has_network = variable("HCLOUD_NETWORK").is_some();
        Self {
            has_network,
            makes_routes: has_network && variable("HCLOUD_NETWORK_ROUTES_ENABLED") != Some("false"),
            is_dual_stack: variable("HCLOUD_INSTANCES_ADDRESS_FAMILY") == Some("dualstack"),
        }
    }

    fn addresses(self, server: &Server) -> Vec<Value> {
        let ipv6 = server.public_ipv6.as_ref().filter(|_| self.is_dual_stack);
        let ipv6 = ipv6.and_then(|prefix| format!("{prefix}1").parse::<std::net::Ipv6Addr>().ok());
        let private = server.private_ip().filter(|_| self.has_network);
        let mut addresses = Vec::from_iter(private.map(|ip| address("InternalIP", ip)));
        addresses.extend(server.public_ipv4.map(|ip| address("ExternalIP", ip)));
        addresses.extend(ipv6.map(|ip| address("ExternalIP", ip)));
        addresses
    }
}

pub fn node_password_secret(node: &str) -> String {
    format!("{node}.node-password.k3s")
}

fn address(kind: &str, address: impl ToString) -> Value {
    json!({"type": kind, "address": address.to_string()})
}

/// Those with commas between them in one of the Node's annotations.
fn annotated<'n>(node: &'n Value, key: &str) -> impl Iterator<Item = &'n str> + use<'n> {
    node["metadata"]["annotations"][key].text().split(',').filter(|ip| !ip.is_empty())
}

impl CloudController {
    pub(crate) fn run(self, admin: &Api, hetzner: &Hetzner) -> Task {
        let (admin, hetzner) = (admin.clone(), hetzner.clone());
        Task::spawn(async move {
            let (mut watch, deployments) = (Watch::start(&admin, "nodes"), HetznerSettings::watch(&admin));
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
                    let _ = self.reconcile(&admin, &hetzner, HetznerSettings::of(&deployments), node).await;
                }
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        })
    }

    async fn reconcile(self, admin: &Api, hetzner: &Hetzner, settings: HetznerSettings, node: &Value) -> Result<()> {
        match self {
            Self::Embedded if node.taint(UNINITIALIZED).is_some() => {
                let instance_type = node.label("node.kubernetes.io/instance-type").unwrap_or("k3s");
                let labels = json!({
                    "node.kubernetes.io/instance-type": instance_type,
                    "beta.kubernetes.io/instance-type": instance_type,
                });
                let internal = annotated(node, "k3s.io/internal-ip").map(|ip| address("InternalIP", ip));
                let external = annotated(node, "k3s.io/external-ip").map(|ip| address("ExternalIP", ip));
                let addresses = internal.chain(external).collect();
                initialize(admin, node, &format!("k3s://{}", node.name()), labels, addresses).await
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
                    Some(server) => follow_server(admin, node, &server, settings).await,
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

/// A node-ip displaces the other addresses of its type. `None` if it is not among those that the cloud reports.
fn narrowed_to_node_ip(node: &Value, reported: Vec<Value>) -> Option<Vec<Value>> {
    let mut addresses = Vec::new();
    for ip in annotated(node, PROVIDED_NODE_IP) {
        addresses.push(reported.iter().find(|known| known["address"] == ip)?.clone());
    }
    let types: Vec<_> = addresses.iter().map(|address| address["type"].clone()).collect();
    addresses.extend(reported.into_iter().filter(|address| !types.contains(&address["type"])));
    Some(addresses)
}

async fn follow_server(admin: &Api, node: &Value, server: &Server, settings: HetznerSettings) -> Result<()> {
    if node.taint(UNINITIALIZED).is_some() {
        let Some(addresses) = narrowed_to_node_ip(node, settings.addresses(server)) else { return Ok(()) };
        let (server_type, region, zone) = (&server.server_type, server.location.name, server.location.zone);
        let labels = json!({
            "node.kubernetes.io/instance-type": server_type, "beta.kubernetes.io/instance-type": server_type,
            "topology.kubernetes.io/region": region, "failure-domain.beta.kubernetes.io/region": region,
            "topology.kubernetes.io/zone": zone, "failure-domain.beta.kubernetes.io/zone": zone,
            "instance.hetzner.cloud/provided-by": "cloud",
        });
        return initialize(admin, node, &format!("hcloud://{}", server.id), labels, addresses).await;
    }
    let mut taints = taints_but(node, SHUTDOWN);
    match (node.is_ready(), node.taint(SHUTDOWN)) {
        (false, None) if server.status == Status::Off => taints.push(json!({"key": SHUTDOWN, "effect": "NoSchedule"})),
        (true, Some(_)) => {}
        _ => return Ok(()),
    }
    update(admin, node, json!({}), json!({"taints": taints})).await
}

async fn initialize(
    admin: &Api,
    node: &Value,
    provider_id: &str,
    labels: Value,
    mut addresses: Vec<Value>,
) -> Result<()> {
    addresses.push(address("Hostname", node.name()));
    let node = &admin.patch("nodes/status", node.name(), &json!({"status": {"addresses": addresses}})).await?;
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
