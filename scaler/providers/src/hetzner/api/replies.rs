//! The few fields of Hetzner's replies that Muster reads. Anything else may come and go.

use std::net::Ipv4Addr;

use jiff::Timestamp;
use muster_model::Power;
use muster_shared::resources::Labels;
use serde::{Deserialize, de::IgnoredAny};

use super::{Found, objects};

#[derive(Deserialize)]
pub struct Server {
    id: i64,
    name: String,
    status: String,
    created: Timestamp,
    labels: Labels,
    server_type: Named,
    location: Named,
    #[serde(default)]
    public_net: PublicNet,
    #[serde(default)]
    private_net: Vec<PrivateNet>,
    #[serde(default)]
    protection: Protection,
}

#[derive(Deserialize)]
struct Named {
    name: String,
}

#[derive(Default, Deserialize)]
struct PublicNet {
    ipv4: Option<IgnoredAny>,
    ipv6: Option<IgnoredAny>,
    firewalls: Option<Vec<Resource>>,
}

#[derive(Deserialize)]
struct PrivateNet {
    network: Option<i64>,
    ip: Option<String>,
}

#[derive(Default, Deserialize)]
struct Protection {
    #[serde(default)]
    delete: bool,
}

impl Server {
    pub fn server_setup(self, ssh_keys: Vec<Resource>) -> objects::ServerSetup {
        objects::ServerSetup {
            server_name: self.name,
            networks: self.private_net.into_iter().filter_map(|net| Some((net.network?, net.ip?))).collect(),
            firewalls: self.public_net.firewalls.into_iter().flatten().map(|firewall| firewall.id).collect(),
            ssh_keys: ssh_keys.into_iter().map(|key| (key.id, key.name.unwrap_or_default())).collect(),
        }
    }
}

impl From<Server> for objects::Server {
    fn from(server: Server) -> Self {
        let PublicNet { ipv4, ipv6, firewalls } = server.public_net;
        let is_public = ipv4.is_some() || ipv6.is_some();
        Self {
            id: server.id,
            name: server.name,
            power: match server.status.as_str() {
                "running" => Power::On,
                "off" => Power::Off,
                _ => Power::Changing,
            },
            created: server.created,
            labels: server.labels,
            server_type: server.server_type.name,
            location: server.location.name,
            public_ipv4: ipv4.is_some(),
            lacks_firewall: is_public && firewalls.is_some_and(|firewalls| firewalls.is_empty()),
            private_address: server.private_net.into_iter().find_map(|net| net.ip),
            delete_protected: server.protection.delete,
        }
    }
}

#[derive(Deserialize)]
pub struct Created {
    server: Server,
    action: Option<Action>,
    next_actions: Option<Vec<Action>>,
}

impl From<Created> for objects::Created {
    fn from(created: Created) -> Self {
        let actions = created.action.into_iter().chain(created.next_actions.into_iter().flatten());
        Self { server: created.server.into(), actions: actions.map(|action| action.id).collect() }
    }
}

#[derive(Deserialize)]
pub struct Action {
    id: i64,
    command: String,
    status: String,
    error: Option<ActionError>,
}

#[derive(Deserialize)]
struct ActionError {
    code: String,
    message: String,
}

impl From<Action> for objects::Action {
    fn from(Action { id, command, status, error }: Action) -> Self {
        let cause = error.map(|error| format!(" with {} ({})", error.code, error.message)).unwrap_or_default();
        let outcome = match status.as_str() {
            "success" => Some(Ok(())),
            "error" => Some(Err(format!("{command} failed{cause}"))),
            _ => None,
        };
        Self { id, outcome }
    }
}

/// An image, SSH key, firewall or network.
#[derive(Deserialize)]
pub struct Resource {
    pub id: i64,
    name: Option<String>,
    pub created: Option<Timestamp>,
    pub architecture: Option<String>,
    disk_size: Option<f64>,
    pub deprecation: Option<Deprecation>,
    #[serde(default)]
    subnets: Vec<Subnet>,
    #[serde(default)]
    routes: Vec<Route>,
    servers: Option<Vec<i64>>,
    load_balancers: Option<Vec<IgnoredAny>>,
}

#[derive(Deserialize)]
pub struct Deprecation {
    unavailable_after: Option<Timestamp>,
}

#[derive(Deserialize)]
struct Subnet {
    #[serde(rename = "type")]
    kind: Option<String>,
    network_zone: Option<String>,
    ip_range: Option<String>,
    gateway: Option<Ipv4Addr>,
}

#[derive(Deserialize)]
struct Route {
    destination: String,
}

impl From<Resource> for Found {
    fn from(resource: Resource) -> Self {
        // A vSwitch's subnet is for dedicated servers, and has a gateway of its own.
        let for_cloud = resource.subnets.iter().filter(|subnet| subnet.kind.as_deref() != Some("vswitch"));
        Self {
            id: resource.id,
            disk_size: resource.disk_size.unwrap_or_default(),
            retires_at: resource.deprecation.and_then(|deprecation| deprecation.unavailable_after),
            gateway: for_cloud.clone().find_map(|subnet| subnet.gateway),
            subnet_zones: for_cloud.filter_map(|it| Some((it.ip_range.clone()?, it.network_zone.clone()?))).collect(),
            routes_out: resource.routes.iter().any(|route| route.destination == "0.0.0.0/0"),
            routes: resource.routes.len(),
            subnets: resource.subnets.into_iter().filter_map(|subnet| subnet.ip_range).collect(),
            servers: resource.servers.unwrap_or_default(),
            load_balancers: resource.load_balancers.map_or(0, |all| all.len()),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{Found, Resource};

    #[test]
    fn the_gateway_is_not_that_of_a_vswitch() {
        let subnet = |kind, range, gateway| json!({"type": kind, "ip_range": range, "network_zone": "eu-central", "gateway": gateway});
        let subnets = [subnet("vswitch", "10.0.1.0/24", "10.0.1.1"), subnet("cloud", "10.0.2.0/24", "10.0.0.1")];
        let network: Resource = serde_json::from_value(json!({"id": 1, "name": "net", "subnets": subnets})).unwrap();
        assert_eq!(Found::from(network).gateway, "10.0.0.1".parse().ok());
    }
}
