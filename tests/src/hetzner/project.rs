//! Everything in one Hetzner project. Tests change it as a person would in the console.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tokio::sync::mpsc::UnboundedSender;

use super::budget::Budget;
use super::catalog::{image, system_images};
use super::wire::referenced;
use super::{Call, Catalog, Power, Server};
use crate::json::{Json, now, random_hex};

pub struct Project {
    pub token: String,
    pub read_only_token: String,
    pub catalog: Catalog,
    /// How many more servers there are of a type in a location. Without an entry there is no end.
    pub stock: BTreeMap<(String, String), usize>,
    pub server_quota: usize,
    pub primary_ip_quota: usize,
    /// Cores count against one of these two, by their type's `cpu_type`.
    pub dedicated_core_quota: u64,
    pub shared_core_quota: u64,
    /// The most rows on a page.
    pub page_limit: usize,
    /// How long each step of an action takes. A create has three.
    pub step: Duration,
    pub budget: Budget,
    pub action_budget: Budget,
    pub servers: BTreeMap<u64, Server>,
    /// Servers that are gone, in the order in which they went.
    pub deleted: Vec<Server>,
    /// Every request, oldest first.
    pub ledger: Vec<Call>,
    /// Those that were handed out for servers without an SSH key.
    pub root_passwords: Vec<String>,
    pub(super) actions: Vec<Action>,
    pub(super) resources: BTreeMap<&'static str, Vec<Value>>,
    pub(super) power: UnboundedSender<(Power, Server)>,
    last_id: u64,
}

pub(super) struct Action {
    pub shown: Value,
    /// The id of the server or network that it works on.
    pub subject: u64,
    pub due: Instant,
    pub failure: Option<String>,
}

impl Project {
    pub(super) fn new(power: UnboundedSender<(Power, Server)>) -> Self {
        let mut resources =
            BTreeMap::from(["ssh_keys", "networks", "firewalls", "placement_groups"].map(|it| (it, vec![])));
        resources.insert("images", system_images());
        Self {
            token: random_hex(64),
            read_only_token: random_hex(64),
            catalog: Catalog::default(),
            stock: BTreeMap::new(),
            server_quota: 1000,
            primary_ip_quota: 2000,
            dedicated_core_quota: 48_000,
            shared_core_quota: 16_000,
            page_limit: 50,
            step: Duration::from_millis(100),
            budget: Budget::per_hour(3600),
            action_budget: Budget::per_hour(7200),
            servers: BTreeMap::new(),
            deleted: Vec::new(),
            ledger: Vec::new(),
            root_passwords: Vec::new(),
            actions: Vec::new(),
            resources,
            power,
            // Beyond 32 bits, which a client must be able to hold.
            last_id: 5_000_000_000,
        }
    }

    /// Leaves gaps, which a server's Primary IPs fill.
    pub(super) fn next_id(&mut self) -> u64 {
        self.last_id += 10;
        self.last_id
    }

    pub(super) fn add(&mut self, plural: &'static str, mut object: Value) -> u64 {
        let id = self.next_id();
        (object["id"], object["created"]) = (json!(id), json!(now()));
        if object["labels"].is_null() {
            object["labels"] = json!({});
        }
        self.resources.entry(plural).or_default().push(object);
        id
    }

    pub(super) fn find(&self, plural: &str, reference: &Value) -> Option<&Value> {
        referenced(self.resources.get(plural)?, reference)
    }

    pub fn object_mut(&mut self, plural: &'static str, id: u64) -> &mut Value {
        let found = self.resources.entry(plural).or_default().iter_mut().find(|object| object["id"] == id);
        found.unwrap_or_else(|| panic!("the project's {plural} have none with the id {id}"))
    }

    /// The project's `images`, `ssh_keys`, `networks`, `firewalls` or `placement_groups`.
    pub fn all(&self, plural: &str) -> Vec<Value> {
        self.resources.get(plural).into_iter().flatten().map(|object| self.with_members(plural, object)).collect()
    }

    pub(super) fn with_members(&self, plural: &str, object: &Value) -> Value {
        let (id, mut object) = (object["id"].as_u64().unwrap_or_default(), object.clone());
        let servers = self.servers.values();
        match plural {
            "networks" => object["servers"] = self.attached(id).map(|(server, _)| server).collect(),
            "placement_groups" => {
                object["servers"] = servers.filter(|it| it.placement_group == Some(id)).map(|it| it.id).collect();
            }
            "firewalls" => {
                let covered = servers.filter(|it| it.firewalls.contains(&id));
                object["applied_to"] = covered.map(|it| json!({"type": "server", "server": {"id": it.id}})).collect();
            }
            _ => {}
        }
        object
    }

    pub fn add_ssh_key(&mut self, name: &str) -> u64 {
        let fingerprint = [(); 16].map(|()| random_hex(2)).join(":");
        let public_key = format!("ssh-ed25519 {}", random_hex(68));
        self.add("ssh_keys", json!({"name": name, "fingerprint": fingerprint, "public_key": public_key}))
    }

    pub fn add_firewall(&mut self, name: &str) -> u64 {
        self.add("firewalls", json!({"name": name, "rules": []}))
    }

    /// `rules` is a list in the API's shape: `direction`, `protocol`, `port`, `source_ips` or `destination_ips`.
    pub fn set_firewall_rules(&mut self, firewall: u64, rules: &Value) {
        let mut shown = Vec::new();
        for rule in rules.items() {
            let mut whole = json!({"description": null, "port": null, "source_ips": [], "destination_ips": []});
            crate::manifest::merge(&mut whole, rule.clone());
            shown.push(whole);
        }
        self.object_mut("firewalls", firewall)["rules"] = json!(shown);
    }

    /// The rules of all of a server's firewalls. `None` if it has no firewall, so that everything passes.
    pub fn rules_for(&self, server: &Server) -> Option<Vec<Value>> {
        if server.firewalls.is_empty() {
            return None;
        }
        let firewalls = server.firewalls.iter().filter_map(|id| self.find("firewalls", &json!(id)));
        Some(firewalls.flat_map(|firewall| firewall["rules"].items().to_vec()).collect())
    }

    /// `architecture` is `x86` or `arm`.
    pub fn add_snapshot(&mut self, architecture: &str, labels: Value) -> u64 {
        let mut snapshot = image(0, None, architecture);
        snapshot["labels"] = labels;
        self.add("images", snapshot)
    }

    /// A snapshot has the disk of the server that it was taken from.
    pub fn set_disk_size(&mut self, image: u64, gigabytes: u64) {
        self.object_mut("images", image)["disk_size"] = json!(gigabytes);
    }

    /// Hides the system images of this name from ordinary listings. They can be ordered until `unavailable_after`.
    pub fn deprecate_image(&mut self, name: &str, unavailable_after: jiff::Timestamp) {
        for image in self.resources.entry("images").or_default().iter_mut().filter(|image| image["name"] == name) {
            image["deprecation"] = json!({"announced": now(), "unavailable_after": unavailable_after});
        }
    }

    pub fn set_stock(&mut self, server_type: &str, location: &str, left: usize) {
        self.stock.insert((server_type.to_owned(), location.to_owned()), left);
    }

    pub fn server_mut(&mut self, name: &str) -> &mut Server {
        let found = self.servers.values_mut().find(|server| server.name == name);
        found.unwrap_or_else(|| panic!("the project has no server {name}"))
    }

    /// The net cost of every server that there has ever been.
    pub fn bill(&self) -> f64 {
        self.servers.values().chain(&self.deleted).map(Server::billed).sum()
    }
}
