//! A server.

use std::net::Ipv4Addr;

use jiff::Timestamp;
use serde_json::Value;

use super::{Location, Price};

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Initializing,
    Off,
    Starting,
    Running,
}

#[derive(Clone, Debug)]
pub struct Server {
    pub id: u64,
    pub name: String,
    pub status: Status,
    pub created: Timestamp,
    pub deleted: Option<Timestamp>,
    pub labels: Value,
    pub server_type: String,
    pub location: Location,
    pub image: Value,
    pub user_data: String,
    pub ssh_keys: Vec<u64>,
    pub firewalls: Vec<u64>,
    pub placement_group: Option<u64>,
    pub public_ipv4: Option<Ipv4Addr>,
    pub public_ipv6: Option<String>,
    pub networks: Vec<Attachment>,
    pub protected: bool,
    /// With the Primary IPv4, if it has one.
    pub price: Price,
}

impl Server {
    pub fn private_ip(&self) -> Option<Ipv4Addr> {
        self.networks.first().map(|attachment| attachment.ip)
    }

    /// What it has cost so far, powered on or not.
    pub fn billed(&self) -> f64 {
        self.price.billed_for(self.deleted.unwrap_or_else(Timestamp::now).duration_since(self.created))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Attachment {
    pub network: u64,
    pub ip: Ipv4Addr,
}

impl Attachment {
    pub fn mac_address(&self) -> String {
        let [_, a, b, c] = self.ip.octets();
        format!("86:00:00:{a:02x}:{b:02x}:{c:02x}")
    }
}

/// What Hetzner does to the machine behind a server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Power {
    On,
    Off,
    /// The ACPI power button. The server stays `running` until the machine has stopped.
    Shutdown,
    Reboot,
    Reset,
    /// A private network was plugged in.
    Attach,
    Delete,
}
