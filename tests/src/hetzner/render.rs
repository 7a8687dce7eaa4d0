//! How the API shows a server.

use serde_json::{Value, json};

use super::{Project, Server, Status};

impl Server {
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
