//! The addresses that a Node shows.

use std::net::IpAddr;

use k8s_openapi::api::core::v1 as core;
use kube::ResourceExt;
use muster_shared::{
    k3s::{self, Flags},
    resources::AddressKind,
};

/// Each is the IPv4 one, where the Node has both families.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Addresses {
    pub internal: Option<IpAddr>,
    pub external: Option<IpAddr>,
    pub flannel: Flannel,
    pub pods_have_ipv4: bool,
    pub pods_have_ipv6: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Flannel {
    At(IpAddr),
    /// k3s was started with it, but it has published no address.
    Unpublished,
    /// Another CNI carries pods' traffic, between the nodes' own addresses.
    #[default]
    Absent,
}

impl Addresses {
    pub fn new(node: &core::Node, flags: Option<&Flags>) -> Self {
        let published = k3s::FLANNEL_ADDRESSES.iter().find_map(|key| node.annotations().get(*key)?.parse().ok());
        let is_server = flags.is_some_and(Flags::is_server);
        let is_turned_off = flags.and_then(|flags| flags.value("--flannel-backend")) == Some("none");
        let flannel = match published {
            // Its annotations outlast a move to another CNI.
            _ if is_turned_off => Flannel::Absent,
            Some(address) => Flannel::At(address),
            None if is_server => Flannel::Unpublished,
            None => Flannel::Absent,
        };

        let allotted = node.spec.iter().flat_map(|spec| spec.pod_cidrs.iter().flatten()).map(String::as_str);
        let configured = flags.into_iter().flat_map(|flags| flags.values("--cluster-cidr"));
        let pod_ranges: Vec<&str> = allotted.chain(configured).collect();
        Self {
            internal: first_of_type(node, "InternalIP"),
            external: first_of_type(node, "ExternalIP"),
            flannel,
            pods_have_ipv4: pod_ranges.is_empty() || pod_ranges.iter().any(|range| range.contains('.')),
            pods_have_ipv6: pod_ranges.iter().any(|range| range.contains(':')),
        }
    }

    /// Hetzner's cloud controller shows a public node-ip as an ExternalIP.
    pub fn node_ip(&self) -> Option<IpAddr> {
        self.internal.or(self.external)
    }

    /// Where other nodes send the traffic for its pods.
    pub fn of_pod_traffic(&self) -> Option<IpAddr> {
        match self.flannel {
            Flannel::At(address) => Some(address),
            Flannel::Unpublished => None,
            Flannel::Absent => self.node_ip(),
        }
    }

    /// Two nodes that differ in this are both Ready, and their pods do not reach each other.
    pub fn kind_of_pod_traffic(&self) -> Option<AddressKind> {
        self.of_pod_traffic().map(AddressKind::of)
    }
}

fn first_of_type(node: &core::Node, wanted: &str) -> Option<IpAddr> {
    let listed = node.status.iter().flat_map(|status| status.addresses.iter().flatten());
    let parsed = listed.filter(|address| address.type_ == wanted).filter_map(|address| address.address.parse().ok());
    parsed.min_by_key(IpAddr::is_ipv6)
}
