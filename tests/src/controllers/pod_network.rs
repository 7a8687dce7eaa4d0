//! Whether pods on two nodes would reach each other. No packet is sent.

use std::net::Ipv4Addr;

use ipnet::IpNet;
use serde_json::Value;

use super::addresses;
use crate::hetzner::{Hetzner, Server};
use crate::json::Json;
use crate::k3s::addresses::{FLANNEL_ADDRESS, FLANNEL_BACKEND};

/// Where the CNI sends a node's pod traffic. Cilium uses the node's own address.
fn endpoint(node: &Value) -> Option<Ipv4Addr> {
    let own = [addresses(node, "InternalIP"), addresses(node, "ExternalIP")].concat();
    let published = node["metadata"]["annotations"][FLANNEL_ADDRESS].as_str();
    published.into_iter().chain(own).find_map(|ip| ip.parse().ok())
}

pub fn connects(hetzner: &Hetzner, one: &Value, other: &Value) -> bool {
    one.name() == other.name() || (delivers(hetzner, one, other) && delivers(hetzner, other, one))
}

fn delivers(hetzner: &Hetzner, from: &Value, to: &Value) -> bool {
    let (Some(source), Some(target)) = (endpoint(from), endpoint(to)) else { return false };
    let (sender, receiver) = (hetzner.server(from.name()), hetzner.server(to.name()));
    match (source.is_private(), target.is_private()) {
        // Firewalls do not look at a private network.
        (true, true) => {
            let network = |server: Option<Server>, ip| Some(server?.networks.iter().find(|it| it.ip == ip)?.network);
            network(sender, source).is_some_and(|own| network(receiver, target) == Some(own))
        }
        (false, false) => {
            let port = if to["metadata"]["annotations"][FLANNEL_BACKEND] == "wireguard" { 51820 } else { 8472 };
            let rules = |server: Option<Server>| hetzner.with(|project| project.rules_for(&server?));
            // Without a rule for what goes out, everything may.
            let lets_out = |rules: Vec<Value>| {
                rules.iter().all(|rule| rule["direction"] == "in") || allows(&rules, "destination_ips", target, port)
            };
            rules(sender).is_none_or(lets_out)
                && rules(receiver).is_none_or(|rules| allows(&rules, "source_ips", source, port))
        }
        // The tunnel is bound to an interface from which the other end cannot be reached.
        _ => false,
    }
}

/// `peers` is the field that names the other end.
fn allows(rules: &[Value], peers: &str, peer: Ipv4Addr, port: u16) -> bool {
    rules.iter().any(|rule| {
        let ports = rule["port"].text();
        let (low, high) = ports.split_once('-').unwrap_or((ports, ports));
        let has_port = ports == "any" || (low.parse().unwrap_or(u16::MAX)..=high.parse().unwrap_or(0)).contains(&port);
        let has_peer =
            |range: &Value| range.text().parse().is_ok_and(|range: IpNet| range.contains(&IpNet::V4(peer.into())));
        rule["protocol"] == "udp" && has_port && rule[peers].items().iter().any(has_peer)
    })
}
