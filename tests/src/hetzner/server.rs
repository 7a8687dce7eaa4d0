//! A server, and how the API shows it.

use std::net::Ipv4Addr;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Attachment, Location, Price, Project};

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

    /// The fields that a list is filtered and sorted by.
    pub(super) fn heading(&self) -> Value {
        let created = format!("{:.0}", self.created);
        json!({"id": self.id, "name": self.name, "status": self.status, "created": created, "labels": self.labels})
    }

    pub(super) fn render(&self, project: &Project) -> Value {
        let ipv4 = self
            .public_ipv4
            .map(|ip| json!({"id": self.id + 1, "ip": ip, "blocked": false, "dns_ptr": "static.invalid"}));
        let ipv6 = self
            .public_ipv6
            .as_ref()
            .map(|prefix| json!({"id": self.id + 2, "ip": format!("{prefix}/64"), "blocked": false, "dns_ptr": []}));
        let firewalls: Value = self.firewalls.iter().map(|id| json!({"id": id, "status": "applied"})).collect();
        // Networks are attached after the create has been answered.
        let attached = self.networks.iter().filter(|_| self.status != Status::Initializing);
        let private_net: Value = attached
            .map(|it| json!({"network": it.network, "ip": it.ip, "alias_ips": [], "mac_address": it.mac_address()}))
            .collect();
        let server_type = project.catalog.server_type(&self.server_type);
        let group = self.placement_group.and_then(|id| project.find("placement_groups", &json!(id)));
        json!({
            "id": self.id, "name": self.name, "status": self.status, "created": format!("{:.0}", self.created),
            "labels": self.labels, "server_type": server_type, "location": self.location.render(), "image": self.image,
            "public_net": {"ipv4": ipv4, "ipv6": ipv6, "floating_ips": [], "firewalls": firewalls},
            "private_net": private_net, "protection": {"delete": self.protected, "rebuild": self.protected},
            "placement_group": group.map(|group| project.with_members("placement_groups", group)),
            "locked": false, "iso": null, "rescue_enabled": false, "backup_window": null, "volumes": [],
            "load_balancers": [], "primary_disk_size": server_type["disk"],
            "outgoing_traffic": 0, "ingoing_traffic": 0, "included_traffic": 21_990_232_555_520_u64,
            // Hetzner adds fields without notice, so a client must put up with one it cannot know.
            "added_after_this_client_was_written": {"enabled": true},
        })
    }
}
