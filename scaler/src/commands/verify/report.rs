//! The file for a bug report. It holds chosen fields only, and then everything in it is redacted.

use std::path::Path;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Node;
use muster_model::{Addresses, ControlPlane};
use muster_shared::{
    errors::describe,
    resources::{Machine, NodeProfileSpec},
};
use serde::Serialize;
use serde_json::{Value, json};

use super::{redaction::Redaction, steps::Record};
use crate::commands::live::Live;

#[derive(Default, Serialize)]
pub struct Report {
    passed: bool,
    error: Option<String>,
    versions: Versions,
    settings: Value,
    machine: Value,
    steps: Vec<Record>,
    #[serde(skip)]
    hidden_hosts: Vec<String>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Versions {
    muster: &'static str,
    api_server: Option<String>,
    agent: Option<String>,
    k3s: Option<String>,
    os: Option<String>,
    kernel: Option<String>,
    container_runtime: Option<String>,
}

impl Report {
    /// `address` is a URL, or an image that may begin with its registry.
    pub fn hide_host_of(&mut self, address: &str) {
        let rest = address.split_once("://").map_or(address, |(_, rest)| rest);
        let host = rest.split(['/', ':']).next().unwrap_or_default();
        if host.contains('.') && host.contains(char::is_alphabetic) {
            self.hidden_hosts.push(host.into());
        }
    }

    pub async fn describe_cluster(&mut self, live: &Live, pool: &str) {
        self.versions.api_server = live.client.apiserver_version().await.ok().map(|info| info.git_version);
        let cluster = &live.cluster;
        let control_plane = ControlPlane::of(cluster, &live.settings);
        let Some(pool) = cluster.pools.get(pool) else { return };
        let profile = cluster.profiles.get(&pool.spec.node.profile);
        self.settings = json!({
            "cloudController": control_plane.cloud_controller,
            "routes": control_plane.has_routes,
            "ownNodes": control_plane.models.iter().map(|(_, addresses)| of_addresses(addresses)).collect::<Value>(),
            "pool": pool.spec,
            "poolConditions": pool.status.as_ref().map(|status| &status.conditions),
            "profile": profile.map(|profile| of_profile(&profile.spec)),
        });
    }

    pub fn describe_machine(&mut self, machine: Option<&Machine>, node: Option<&Node>) {
        let Some(Machine { spec, status, .. }) = machine else { return };
        let status = status.clone().unwrap_or_default();
        self.machine = json!({
            "serverType": spec.server.as_ref().map(|purchase| &purchase.server_type),
            "location": spec.server.as_ref().map(|purchase| &purchase.location),
            "addresses": spec.addresses,
            "cloudController": spec.cloud_controller,
            "stage": status.stage,
            "error": status.error,
            "capacity": status.capacity,
            "node": node.map(|node| of_addresses(&muster_model::Node::new(node).addresses)),
        });
        (self.versions.agent, self.versions.k3s) = (status.agent_version, status.k3s_version);
        if let Some(info) = node.and_then(|node| node.status.clone()?.node_info) {
            self.versions.os = Some(info.os_image);
            self.versions.kernel = Some(info.kernel_version);
            self.versions.container_runtime = Some(info.container_runtime_version);
        }
    }

    pub fn conclude(&mut self, steps: Vec<Record>, outcome: &Result<()>) {
        self.versions.muster = env!("CARGO_PKG_VERSION");
        self.error = outcome.as_ref().err().map(describe);
        // A dry run has checked nothing.
        self.passed = outcome.is_ok() && !steps.is_empty();
        self.steps = steps;
    }

    pub fn write(&self, path: &Path) -> Result<()> {
        let mut report = serde_json::to_value(self)?;
        Redaction::new(&self.hidden_hosts)?.apply(&mut report);
        std::fs::write(path, format!("{report:#}\n"))
            .with_context(|| format!("cannot write the report {}: give --report another path", path.display()))
    }
}

fn of_addresses(addresses: &Addresses) -> Value {
    json!({
        "internalIP": addresses.internal,
        "externalIP": addresses.external,
        "podTraffic": addresses.of_pod_traffic(),
        "podsHaveIPv6": addresses.pods_have_ipv6,
    })
}

/// A profile should hold no secret, but people do put them in commands and files. So those are only counted.
fn of_profile(profile: &NodeProfileSpec) -> Value {
    json!({
        "k3sVersion": profile.k3s_version,
        "hasMirror": profile.mirror.is_some(),
        "hasRegistries": profile.registries.is_some(),
        "k3sConfigKeys": Vec::from_iter(profile.k3s_config.keys()),
        "flannelIface": profile.k3s_config.get("flannel-iface"),
        "files": profile.files.len(),
        "beforeJoin": profile.before_join.len(),
        "afterJoin": profile.after_join.len(), "readyWhen": profile.ready_when.len(),
    })
}
