//! The lab's server types and prices.

use std::sync::LazyLock;

use serde_json::Value;

use crate::json::Json;

pub static CATALOG: LazyLock<Value> =
    LazyLock::new(|| serde_json::from_str(include_str!("../../../fixtures/catalog.json")).unwrap());

pub fn server_type(name: &str) -> &'static Value {
    CATALOG["server_types"].items().iter().find(|listed| listed["name"] == name).expect("no such server type")
}

/// For a month, with an IPv4 address. `None` if the type is not offered there.
pub fn cents(name: &str, location: &str) -> Option<u64> {
    let among = |prices: &Value| {
        let price = prices.items().iter().find(|price| price["location"] == location)?;
        Some((price["price_monthly"]["net"].text().parse::<f64>().ok()? * 100.0).round() as u64)
    };
    Some(among(&server_type(name)["prices"])? + among(&CATALOG["pricing"]["primary_ips"][0]["prices"])?)
}
