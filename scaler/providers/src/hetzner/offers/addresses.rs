//! Which addresses a new node uses: what its pool says, and otherwise what the cluster's own nodes use.
//!
//! A node that differs from them turns Ready all the same. But its pods reach nothing, or ServiceLB moves the
//! ingress address to it. So where they do not show what is right, nothing is bought.

use std::net::IpAddr;

use ipnet::IpNet;
use muster_model::{Addresses, Obstacle, Why};
use muster_shared::{
    cloud_controller::WITHOUT_ROUTES,
    k3s,
    resources::{AddressKind, NodeAddresses, NodeProfileSpec},
};

use super::pool::Pool;
use crate::hetzner::{api::Found, defaults::ServerSettings};

/// Hetzner's limit for one network.
const MOST_ROUTES: usize = 100;

type Model = (String, Addresses);

/// One of the two addresses that a node chooses.
struct Setting {
    /// Under `hetzner.addresses`.
    field: &'static str,
    what: &'static str,
    read: fn(&Addresses) -> Option<IpAddr>,
}

const NODE_IP: Setting = Setting { field: "nodeIP", what: "node-ip", read: Addresses::node_ip };
const POD_TRAFFIC: Setting =
    Setting { field: "flannelInterface", what: "address for pod traffic", read: Addresses::of_pod_traffic };

/// `None` leaves the choice to the profile or the agent.
pub fn choose(pool: &Pool) -> Result<Option<NodeAddresses>, Why<Obstacle>> {
    let server = &pool.settings;
    if pool.project().is_none() {
        return Ok(server.hetzner.addresses);
    }
    let (profile, network) = (pool.profile(), pool.network());
    let models = &pool.snapshot.control_plane.models;
    if pool.snapshot.control_plane.has_routes {
        check_route(models, server, network, profile)?;
        network.map_or(Ok(()), check_room_for_route)?;
    }
    if profile.is_some_and(NodeProfileSpec::chooses_address) || is_reached_by_vpn(pool) {
        return Ok(None);
    }
    let given = server.hetzner.addresses.unwrap_or_default();
    let has_model = models.iter().any(|(_, addresses)| addresses.node_ip().is_some());
    if !has_model && given == NodeAddresses::default() {
        // There is no node to differ from.
        return Ok(None);
    }

    let settle = |setting: &Setting, given: Option<AddressKind>| match given {
        Some(kind) => Ok(kind),
        None if has_model => follow(setting, models, server, network),
        None if server.network.is_some() => Ok(AddressKind::Private),
        None => Ok(AddressKind::Public),
    };
    let flannel = settle(&POD_TRAFFIC, given.flannel_interface)?;
    // A public overlay reaches a server that has no network, and k3s's own tunnel reaches its kubelet.
    let is_only_public = flannel == AddressKind::Public && server.network.is_none();
    let node_ip = settle(&NODE_IP, given.node_ip.or(is_only_public.then_some(AddressKind::Public)))?;
    check_available(models, server, [node_ip, flannel])?;
    let has_external = models.iter().any(|(_, addresses)| addresses.external.is_some());
    Ok(Some(NodeAddresses {
        node_ip: Some(node_ip),
        flannel_interface: Some(flannel),
        external_ip: Some(given.external_ip.unwrap_or(has_external)),
    }))
}

/// A server without a network that joins at a private address has a VPN in its image, which the agent follows.
fn is_reached_by_vpn(pool: &Pool) -> bool {
    let address = pool.server_url().and_then(|url| k3s::server_ip(&url));
    pool.settings.network.is_none() && address.is_some_and(|ip| AddressKind::of(ip) == AddressKind::Private)
}

fn follow(
    setting: &Setting,
    models: &[Model],
    server: &ServerSettings,
    network: Option<&Found>,
) -> Result<AddressKind, Why<Obstacle>> {
    let Setting { field, what, read } = setting;
    let unclear = |cause: String| {
        Obstacle::AddressesUnclear.because(format!("{cause}: set hetzner.addresses.{field} to Private or Public"))
    };
    let shown: Vec<_> = models.iter().filter_map(|(name, addresses)| Some((name, read(addresses)?))).collect();
    let Some(&(name, address)) = shown.first() else {
        return Err(unclear(format!("none of the cluster's own nodes shows its {what}")));
    };
    let kind = AddressKind::of(address);
    if let Some((other, _)) = shown.iter().find(|(_, other)| AddressKind::of(*other) != kind) {
        return Err(unclear(format!("the {what} is {} on node {name}, but not on node {other}", kind.as_str())));
    }

    let is_in_reach = match network {
        Some(network) => shown.iter().any(|(_, address)| holds(network, *address)),
        // A network that is named but does not exist is reported as that.
        None => server.network.is_some(),
    };
    if kind == AddressKind::Private && !is_in_reach {
        return Err(Obstacle::NoPodNetwork.because(format!(
            "the {what} of node {name} is {address}, in a network that the pool's servers would not be in: set \
             hetzner.network to that one, or hetzner.addresses.{field} to Private if a route leads there, or for a VPN \
             flannel-iface or vpn-auth-file in the profile's k3sConfig"
        )));
    }
    Ok(kind)
}

fn holds(network: &Found, address: IpAddr) -> bool {
    network.subnets.iter().any(|subnet| subnet.parse::<IpNet>().is_ok_and(|subnet| subnet.contains(&address)))
}

/// Whether the pool's servers will have the addresses that were chosen.
fn check_available(models: &[Model], server: &ServerSettings, chosen: [AddressKind; 2]) -> Result<(), Why<Obstacle>> {
    let needs_ipv4 = models.is_empty() || models.iter().any(|(_, addresses)| addresses.pods_have_ipv4);
    let needs_ipv6 = models.iter().any(|(_, addresses)| addresses.pods_have_ipv6);
    let lack = if needs_ipv6 && !server.public_ipv6 {
        "the cluster's pods have IPv6, and k3s exits on a node without it: set hetzner.publicIPv6 to true"
    } else if needs_ipv4 && chosen.contains(&AddressKind::Public) && !server.public_ipv4 {
        "nodes talk to each other at their public addresses, and its servers would have none: set hetzner.publicIPv4 \
         to true, or give the k3s servers a private node-ip and flannel-iface"
    } else if chosen.contains(&AddressKind::Private) && server.network.is_none() {
        "hetzner.addresses asks for a private address, and its servers would have none: set hetzner.network"
    } else {
        return Ok(());
    };
    Err(Obstacle::NoPodNetwork.because(lack))
}

/// Hetzner's cloud controller routes only to a server's address in its own network.
fn check_route(
    models: &[Model],
    server: &ServerSettings,
    network: Option<&Found>,
    profile: Option<&NodeProfileSpec>,
) -> Result<(), Why<Obstacle>> {
    let mut routed = models.iter().filter_map(|(_, addresses)| addresses.internal).peekable();
    let is_elsewhere = |network: &Found| routed.peek().is_some() && !routed.any(|address| holds(network, address));
    let (which, remedy) = if profile.is_some_and(NodeProfileSpec::joins_vpn) {
        ("with a VPN address", "take vpn-auth out of the profile")
    } else if server.network.is_none() || network.is_some_and(is_elsewhere) {
        ("outside its network", "set hetzner.network to the cluster's")
    } else {
        return Ok(());
    };
    Err(Obstacle::NoPodRoute.because(format!(
        "Hetzner's cloud controller makes no route for a server {which}, so it would take no pods: {remedy}, or {WITHOUT_ROUTES}"
    )))
}

fn check_room_for_route(network: &Found) -> Result<(), Why<Obstacle>> {
    if network.routes < MOST_ROUTES {
        return Ok(());
    }
    Err(Obstacle::NoPodRoute.because(format!(
        "network {0} has all the {MOST_ROUTES} routes that Hetzner allows, so a new node would take no pods: \
         remove those that lead to no server, which `hcloud network describe {0}` shows",
        network.id
    )))
}
