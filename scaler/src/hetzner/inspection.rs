//! What only `muster doctor` asks.

use std::collections::BTreeMap;

use reqwest::Method;
use serde::Deserialize;
use serde_json::json;

use super::{Cause, Client, Fault};

/// The network zone of each place in which a server can be.
#[derive(Default)]
pub struct Zones {
    pub of_location: BTreeMap<String, String>,
    /// By network and range.
    pub of_subnet: BTreeMap<(i64, String), String>,
}

#[derive(Deserialize)]
struct Location {
    name: String,
    network_zone: String,
}

#[derive(Deserialize)]
struct Network {
    id: i64,
    subnets: Vec<Subnet>,
}

#[derive(Deserialize)]
struct Subnet {
    ip_range: Option<String>,
    network_zone: String,
}

impl Client {
    pub async fn zones(&self) -> Result<Zones, Fault> {
        let locations: Vec<Location> = self.all("locations", &[]).await?;
        let networks: Vec<Network> = self.all("networks", &[]).await?;
        let subnets = networks.into_iter().flat_map(|Network { id, subnets }| {
            subnets.into_iter().filter_map(move |subnet| Some(((id, subnet.ip_range?), subnet.network_zone)))
        });
        Ok(Zones {
            of_location: locations.into_iter().map(|location| (location.name, location.network_zone)).collect(),
            of_subnet: subnets.collect(),
        })
    }

    /// Hetzner does not say what a token may do. So this asks for a placement group with neither name nor type,
    /// which cannot be made, and sees whether the refusal is of the request or of the token.
    pub async fn try_writing(&self) -> Result<(), Fault> {
        match self.send(self.request(Method::POST, "placement_groups").json(&json!({}))).await {
            Err(fault) if fault.cause != Cause::Rejected => Err(fault),
            _ => Ok(()),
        }
    }
}
