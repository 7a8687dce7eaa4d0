//! The addresses that k3s and its flannel choose, and how they show on the Node.

use std::net::IpAddr;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::config::Config;
use crate::json::Json;
use crate::kubelet::NodeSpec;

pub const FLANNEL_ADDRESS: &str = "flannel.alpha.coreos.com/public-ip";
pub const FLANNEL_BACKEND: &str = "flannel.alpha.coreos.com/backend-type";
pub const PROVIDED_NODE_IP: &str = "alpha.kubernetes.io/provided-node-ip";

pub struct Addresses {
    pub node: Vec<IpAddr>,
    pub external: Vec<IpAddr>,
    pub flannel: IpAddr,
}

/// The first global address of each family.
fn of_interface(interface: &Value) -> Vec<IpAddr> {
    let first = |family: &str| {
        let mut addresses = interface["addr_info"].items().iter();
        addresses.find(|it| it["family"] == family && it["scope"] == "global")?["local"].text().parse().ok()
    };
    ["inet", "inet6"].into_iter().filter_map(first).collect()
}

fn parse(config: &Config, key: &str) -> Result<Vec<IpAddr>> {
    config.split(key).map(|ip| ip.parse().with_context(|| format!("invalid {key}: {ip}"))).collect()
}

impl Addresses {
    /// `interfaces` is the output of `ip -json address`, and `server` the answer of `/v1-k3s/config`.
    pub(super) fn choose(config: &Config, interfaces: &Value, server: &Value) -> Result<Self> {
        let has_ipv4 = |addresses: &Vec<IpAddr>| addresses.iter().any(IpAddr::is_ipv4);
        let mut all = interfaces.items().iter();
        // Without flannel-iface, flannel takes the interface of the default route, whatever node-ip says.
        let of_flannel = match config.get("flannel-iface") {
            Some(name) => (all.find(|interface| interface["ifname"] == name).map(of_interface).filter(has_ipv4))
                .with_context(|| format!("unable to find interface {name}: no such network interface"))?,
            None => all.map(of_interface).find(has_ipv4).context("no default routes found")?,
        };

        let ranges: Vec<&str> = server["ClusterIPRanges"].items().iter().map(|range| range["IP"].text()).collect();
        let is_dual_stack = ranges.iter().any(|range| range.contains(':'));
        let mut node = parse(config, "node-ip")?;
        if node.is_empty() {
            node.extend(of_flannel.iter().filter(|ip| ip.is_ipv4() || is_dual_stack));
        }
        ensure!(
            has_ipv4(&node) && (!is_dual_stack || node.iter().any(IpAddr::is_ipv6)),
            "cluster-cidr: {ranges:?} and node-ip: {node:?}, must share the same IP version (IPv4, IPv6 or dual-stack)"
        );
        Ok(Self { node, external: parse(config, "node-external-ip")?, flannel: of_flannel[0] })
    }

    /// `is_external` says that the kubelet has `cloud-provider=external`.
    pub fn publish(&self, mut spec: NodeSpec, server: &Value, is_external: bool) -> NodeSpec {
        let joined = |ips: &[IpAddr]| json!(ips.iter().map(IpAddr::to_string).collect::<Vec<_>>().join(","));
        spec.addresses.splice(..0, self.node.iter().map(|ip| json!({"type": "InternalIP", "address": ip})));
        if is_external {
            spec = spec.taint("node.cloudprovider.kubernetes.io/uninitialized", "true", "NoSchedule");
            spec.annotations[PROVIDED_NODE_IP] = joined(&self.node);
        }
        if server["DisableCCM"] == false {
            spec.annotations["k3s.io/internal-ip"] = joined(&self.node);
            if !self.external.is_empty() {
                spec.annotations["k3s.io/external-ip"] = joined(&self.external);
            }
        }
        let backend = server["FlannelBackend"].text();
        if backend != "none" {
            spec.annotations[FLANNEL_ADDRESS] = json!(self.flannel);
            spec.annotations[FLANNEL_BACKEND] = json!(backend.trim_end_matches("-native"));
        }
        spec
    }
}
