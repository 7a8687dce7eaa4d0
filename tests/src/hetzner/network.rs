//! Private networks.

use std::net::Ipv4Addr;

use serde_json::{Value, json};

use super::wire::Reply;
use super::{Attachment, Location, Project};
use crate::json::Json;

const ATTACHMENT_LIMIT: usize = 100;

/// The usable addresses of a range such as `10.0.1.0/24`.
pub(super) fn hosts(range: &str) -> impl Iterator<Item = Ipv4Addr> + use<> {
    let parsed = range
        .split_once('/')
        .and_then(|(base, bits)| Some((base.parse::<Ipv4Addr>().ok()?, bits.parse::<u32>().ok()?)));
    let (base, bits) = parsed.unwrap_or_else(|| panic!("{range} is not an IPv4 range"));
    (1..(1 << (32 - bits)) - 1).map(move |offset| Ipv4Addr::from(u32::from(base) + offset))
}

impl Project {
    /// Adds a network whose subnets are all in `eu-central`, and returns its id.
    pub fn add_network(&mut self, name: &str, range: &str, subnets: &[&str]) -> u64 {
        let network = json!({
            "name": name, "ip_range": range, "subnets": [], "routes": [],
            "load_balancers": [], "protection": {"delete": false}, "expose_routes_to_vswitch": false,
        });
        let id = self.add("networks", network);
        for subnet in subnets {
            self.add_subnet(id, subnet, "eu-central");
        }
        id
    }

    /// New servers get their address in this subnet from now on, unless they ask for another.
    pub fn add_subnet(&mut self, network: u64, range: &str, network_zone: &str) {
        let network = self.object_mut("networks", network);
        let gateway = hosts(network["ip_range"].text()).next();
        let mut subnets = network["subnets"].items().to_vec();
        subnets.push(json!({
            "type": "cloud", "ip_range": range, "network_zone": network_zone, "gateway": gateway, "vswitch_id": null,
        }));
        network["subnets"] = json!(subnets);
    }

    /// Attaches a server at once. `wish` may hold an `ip` or `ip_range`, as the body of `attach_to_network` does.
    pub fn attach(&mut self, server: &str, network: u64, wish: &Value) -> Ipv4Addr {
        let location = self.server_mut(server).location;
        let attachment = self.allocate(&json!(network), location, wish);
        let attachment = attachment.unwrap_or_else(|refusal| panic!("cannot attach {server}: {}", refusal.body));
        self.server_mut(server).networks.push(attachment);
        attachment.ip
    }

    pub(super) fn attached(&self, network: u64) -> impl Iterator<Item = (u64, Ipv4Addr)> {
        self.servers.values().flat_map(move |server| {
            server.networks.iter().filter(move |it| it.network == network).map(|it| (server.id, it.ip))
        })
    }

    /// Picks an address. `wish` may hold the `ip` or `ip_range` of an `attach_to_network`.
    pub(super) fn allocate(&self, network: &Value, location: Location, wish: &Value) -> Result<Attachment, Reply> {
        let id = network.as_u64().ok_or_else(|| Reply::invalid("networks", "must be an integer"))?;
        let network = self.find("networks", network).ok_or_else(|| Reply::not_found("network"))?;
        let taken: Vec<_> = self.attached(id).map(|(_, ip)| ip).collect();
        if taken.len() >= ATTACHMENT_LIMIT {
            return Err(Reply::over_quota("network_attached_resources_limit", "network attachment limit reached"));
        }
        let gateway = hosts(network["ip_range"].text()).next();
        // Hetzner takes the subnet that was made last.
        let subnets = network["subnets"].items().iter().rev().filter(|subnet| {
            subnet["network_zone"] == location.network_zone
                && wish["ip_range"].as_str().is_none_or(|range| subnet["ip_range"] == range)
        });
        let mut free = subnets
            .flat_map(|it| hosts(it["ip_range"].text()))
            .filter(|ip| Some(*ip) != gateway && !taken.contains(ip));
        let ip = match wish["ip"].as_str() {
            Some(wanted) => free.find(|ip| ip.to_string() == wanted).ok_or(("ip_not_available", "IP not available")),
            None => free.next().ok_or(("no_subnet_available", "no subnet or IP available for the server")),
        };
        ip.map(|ip| Attachment { network: id, ip }).map_err(|(code, message)| Reply::error(422, code, message))
    }
}
