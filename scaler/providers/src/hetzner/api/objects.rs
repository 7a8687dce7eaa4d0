//! What Muster reads of a project's objects, and what it asks to have made.

use std::{collections::BTreeMap, fmt, net::Ipv4Addr};

use jiff::Timestamp;
use muster_model::Power;
use muster_shared::{resources::Labels, values::NameOrId};
use serde::{Deserialize, Serialize};

use super::Arch;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Server {
    pub id: i64,
    pub name: String,
    pub power: Power,
    pub created: Timestamp,
    pub labels: Labels,
    pub server_type: String,
    pub location: String,
    pub public_ipv4: bool,
    /// Whether it has a public address and no firewall.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub lacks_firewall: bool,
    pub private_address: Option<String>,
    pub delete_protected: bool,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Group {
    pub id: i64,
    pub name: String,
    pub labels: Labels,
    pub servers: Vec<i64>,
}

/// Something that a pool names in the project.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Lookup {
    Image(NameOrId, Arch),
    SshKey(NameOrId),
    Network(NameOrId),
    Firewall(NameOrId),
}

impl fmt::Display for Lookup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Image(name, arch) => write!(f, "image {name} for {}", arch.hetzner_name()),
            Self::SshKey(name) => write!(f, "SSH key {name}"),
            Self::Network(name) => write!(f, "network {name}"),
            Self::Firewall(name) => write!(f, "firewall {name}"),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Found {
    pub id: i64,
    /// Of a network.
    pub gateway: Option<Ipv4Addr>,
    /// Whether a network routes traffic for the internet to a NAT server.
    pub routes_out: bool,
    #[serde(default)]
    pub routes: usize,
    pub subnets: Vec<String>,
    /// Those in a network that Muster did not buy.
    pub servers: Vec<i64>,
    pub load_balancers: usize,
    /// By range: the network zone of each subnet that a cloud server can be in.
    pub subnet_zones: BTreeMap<String, String>,
    /// Of an image: the smallest disk that it fits, in GB.
    pub disk_size: f64,
    /// From when a deprecated image can no longer be ordered.
    pub retires_at: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum GroupStep {
    Create { name: String, labels: Labels },
    Delete(i64),
}

/// A create request, but for the user data.
#[derive(Clone, Debug, PartialEq)]
pub struct Order {
    pub name: String,
    pub server_type: String,
    pub location: String,
    pub arch: Arch,
    pub image: i64,
    pub ssh_keys: Vec<i64>,
    pub firewalls: Vec<i64>,
    pub network: Option<i64>,
    /// False for a server that is attached to its subnet first.
    pub start: bool,
    pub placement_group: Option<i64>,
    pub public_ipv4: bool,
    pub public_ipv6: bool,
    pub labels: Labels,
}

#[derive(Clone, Debug)]
pub struct Created {
    pub server: Server,
    /// Any of them can still fail.
    pub actions: Vec<i64>,
}

#[derive(Clone, Debug)]
pub struct Action {
    pub id: i64,
    /// `None` while it runs.
    pub outcome: Option<Result<(), String>>,
}

/// What one server is attached to, and the project's SSH keys, since Hetzner does not say which a server got.
#[derive(Clone, Debug, Default)]
pub struct ServerSetup {
    pub server_name: String,
    /// With the server's address in each.
    pub networks: Vec<(i64, String)>,
    pub firewalls: Vec<i64>,
    pub ssh_keys: Vec<(i64, String)>,
}
