//! What Hetzner offers: locations, server types, prices and images.

use serde_json::{Value, json};

use crate::json::Json;

/// Server types and prices in the API's shape. The prices are fixtures.
pub const CATALOG: &str = include_str!("../../fixtures/catalog.json");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Location {
    pub id: u64,
    pub name: &'static str,
    /// The availability zone, which Hetzner's cloud controller puts into the zone label.
    pub zone: &'static str,
    pub network_zone: &'static str,
    city: &'static str,
    country: &'static str,
}

pub const LOCATIONS: [Location; 6] = [
    Location { id: 1, name: "fsn1", zone: "fsn1-dc14", network_zone: "eu-central", city: "Falkenstein", country: "DE" },
    Location { id: 2, name: "nbg1", zone: "nbg1-dc3", network_zone: "eu-central", city: "Nuremberg", country: "DE" },
    Location { id: 3, name: "hel1", zone: "hel1-dc2", network_zone: "eu-central", city: "Helsinki", country: "FI" },
    Location { id: 4, name: "ash", zone: "ash-dc1", network_zone: "us-east", city: "Ashburn, VA", country: "US" },
    Location { id: 5, name: "hil", zone: "hil-dc1", network_zone: "us-west", city: "Hillsboro, OR", country: "US" },
    Location { id: 6, name: "sin", zone: "sin-dc1", network_zone: "ap-southeast", city: "Singapore", country: "SG" },
];

impl Location {
    pub fn named(name: &str) -> Option<Self> {
        LOCATIONS.into_iter().find(|location| location.name == name)
    }

    pub(super) fn render(&self) -> Value {
        json!({
            "id": self.id, "name": self.name, "description": self.city, "country": self.country, "city": self.city,
            "latitude": 50.0, "longitude": 12.0, "network_zone": self.network_zone,
        })
    }
}

/// A net price.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Price {
    pub hourly: f64,
    pub monthly: f64,
}

impl Price {
    /// Every started hour counts in full, up to the monthly price.
    pub fn billed_for(self, lifetime: jiff::SignedDuration) -> f64 {
        ((lifetime.as_hours() + 1) as f64 * self.hourly).min(self.monthly)
    }
}

#[derive(Clone)]
pub struct Catalog {
    pub server_types: Vec<Value>,
    pricing: Value,
}

impl Default for Catalog {
    fn default() -> Self {
        let mut catalog: Value = serde_json::from_str(CATALOG).expect("the catalog is JSON");
        let mut server_types = catalog["server_types"].items().to_vec();
        for server_type in &mut server_types {
            server_type["deprecation"] = Value::Null;
            server_type["category"] = json!("regular_purpose");
        }
        Self { server_types, pricing: catalog["pricing"].take() }
    }
}

impl Catalog {
    pub fn server_type(&self, name: &str) -> &Value {
        let found = self.server_types.iter().find(|server_type| server_type.name() == name);
        found.unwrap_or_else(|| panic!("the catalog has no server type {name}"))
    }

    pub fn price(&self, server_type: &str, location: &str, with_ipv4: bool) -> Price {
        let ipv4 = with_ipv4.then(|| &self.pricing["primary_ips"][0]);
        let parts = [Some(self.server_type(server_type)), ipv4].into_iter().flatten();
        let entries: Vec<_> =
            parts.flat_map(|part| part["prices"].items()).filter(|it| it["location"] == location).collect();
        let sum =
            |period: &str| entries.iter().filter_map(|entry| entry[period]["net"].text().parse::<f64>().ok()).sum();
        Price { hourly: sum("price_hourly"), monthly: sum("price_monthly") }
    }

    pub fn set_price(&mut self, server_type: &str, location: &str, monthly: f64) {
        let amount = |net: f64| json!({"net": format!("{net:.10}"), "gross": format!("{:.10}", net * 1.19)});
        let entry = self.entry(server_type, "prices", "location", location);
        entry["price_monthly"] = amount(monthly);
        entry["price_hourly"] = amount((monthly / 624.0 * 1e4).round() / 1e4);
    }

    /// Sets the `available` hint, which says nothing certain about whether a create works.
    pub fn set_available(&mut self, server_type: &str, location: &str, available: bool) {
        self.entry(server_type, "locations", "name", location)["available"] = json!(available);
    }

    fn entry(&mut self, server_type: &str, list: &str, key: &str, location: &str) -> &mut Value {
        let found = self.server_types.iter_mut().find(|it| it.name() == server_type);
        let entry = found.and_then(|it| it[list].as_array_mut()?.iter_mut().find(|entry| entry[key] == location));
        entry.unwrap_or_else(|| panic!("the catalog has no {server_type} in {location}"))
    }

    pub(super) fn pricing(&self) -> Value {
        let entry = |it: &Value| json!({"id": it["id"], "name": it["name"], "prices": it["prices"]});
        let mut pricing = self.pricing.clone();
        pricing["server_types"] = self.server_types.iter().map(entry).collect();
        json!({"pricing": pricing})
    }
}

/// A system image if it has a name, else a snapshot.
pub(super) fn image(id: u64, name: Option<&str>, architecture: &str) -> Value {
    let (flavor, version) = name.unwrap_or("ubuntu-24.04").split_once('-').unwrap_or_default();
    json!({
        "id": id, "type": if name.is_some() { "system" } else { "snapshot" }, "status": "available", "name": name,
        "description": name.unwrap_or("snapshot"), "image_size": null, "disk_size": 5, "architecture": architecture,
        "created": "2024-04-25T13:26:27Z", "created_from": null, "bound_to": null, "deleted": null, "deprecation": null,
        "os_flavor": flavor, "os_version": version, "rapid_deploy": name.is_some(), "protection": {"delete": false},
        "labels": {},
    })
}

pub(super) fn system_images() -> Vec<Value> {
    let names = ["ubuntu-22.04", "ubuntu-24.04", "debian-12", "debian-13"];
    let variants = names.into_iter().flat_map(|name| [(name, "x86"), (name, "arm")]);
    variants.zip(161_547_260..).map(|((name, architecture), id)| image(id, Some(name), architecture)).collect()
}
