//! The `/v1-k3s` endpoints of k3s's supervisor, asked here to learn what k3s is about to meet, or has met.

use std::{convert::Infallible, time::Duration};

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use http::Request;
use ipnet::Ipv4Net;
use muster_shared::errors::{describe, refused_with};
use serde::Deserialize;
use serde_json::Value;
use tokio::time::sleep;
use tracing::warn;

use super::{Cluster, servers};
use crate::{agent::Agent, state::State};

const REFRESH_INTERVAL: Duration = Duration::from_secs(5 * 60);

/// How the cluster carries pods' traffic.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct PodNetwork {
    #[serde(rename = "FlannelBackend")]
    pub backend: String,
    /// Otherwise flannel publishes its interface's address, whatever `node-external-ip` says.
    #[serde(rename = "FlannelExternalIP")]
    pub uses_external_ip: bool,
    /// Go's `net.IPNet`.
    #[serde(rename = "ClusterIPRange")]
    range: Value,
    /// One for each family, the primary one first.
    #[serde(rename = "ClusterIPRanges")]
    ranges: Option<Vec<Value>>,
}

/// The IP families of the cluster's pods. k3s exits unless node-ip has the same.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Families {
    Ipv4,
    Ipv6,
    Ipv4First,
    Ipv6First,
}

impl Families {
    /// Those of the two addresses that count, as the first and the second.
    pub fn in_order<T>(self, ipv4: Option<T>, ipv6: Option<T>) -> (Option<T>, Option<T>) {
        match self {
            Self::Ipv4 => (ipv4, None),
            Self::Ipv6 => (ipv6, None),
            Self::Ipv4First => (ipv4, ipv6),
            Self::Ipv6First => (ipv6, ipv4),
        }
    }
}

impl PodNetwork {
    pub fn families(&self) -> Families {
        let is_ipv6 = |range: &Value| range["IP"].as_str().is_some_and(|ip| ip.contains(':'));
        let families: Vec<bool> = self.ranges.iter().flatten().map(is_ipv6).collect();
        match families[..] {
            [true] => Families::Ipv6,
            [true, false, ..] => Families::Ipv6First,
            [false, true, ..] => Families::Ipv4First,
            _ => Families::Ipv4,
        }
    }

    pub fn range(&self) -> Option<Ipv4Net> {
        let address = self.range["IP"].as_str()?.parse().ok()?;
        let mask = BASE64_STANDARD.decode(self.range["Mask"].as_str()?).ok()?;
        let mask: [u8; 4] = mask.try_into().ok()?;
        Ipv4Net::with_netmask(address, mask.into()).ok()
    }
}

pub async fn pod_network(cluster: &Cluster) -> Result<PodNetwork> {
    get(cluster, "config").await
}

/// As `host:port`. k3s opens a tunnel to each, whatever address it joined through.
pub async fn advertised_addresses(cluster: &Cluster) -> Result<Vec<String>> {
    Ok(get::<Option<_>>(cluster, "apiservers").await?.unwrap_or_default())
}

/// Stores the servers that the cluster has now. Failing is only logged, since the earlier list still serves.
pub async fn refresh_servers(agent: &Agent, cluster: &Cluster) {
    let store = async {
        let mut servers = servers::urls(advertised_addresses(cluster).await?);
        servers.sort();
        // A server that is starting knows of none yet.
        if servers.is_empty() {
            return Ok(());
        }
        State::update(&agent.host, |state| state.servers = servers)
    };
    if let Err(error) = store.await {
        warn!("learning the k3s servers: {}", describe(&error));
    }
}

/// A node's identity may not watch the list.
pub async fn keep_refreshing_servers(agent: &Agent, cluster: &Cluster) -> Infallible {
    loop {
        refresh_servers(agent, cluster).await;
        sleep(REFRESH_INTERVAL).await;
    }
}

/// Repeats k3s's own request for a certificate, and returns the status that it is refused with.
pub async fn certificate_refusal(cluster: &Cluster, node: &str, password: &str) -> Option<u16> {
    let request =
        Request::get("/v1-k3s/client-kubelet.crt").header("k3s-Node-Name", node).header("k3s-Node-Password", password);
    refused_with(&cluster.send(request, Vec::new()).await.err()?)
}

async fn get<T: serde::de::DeserializeOwned>(cluster: &Cluster, endpoint: &str) -> Result<T> {
    let path = format!("/v1-k3s/{endpoint}");
    let parse = async { anyhow::Ok(serde_json::from_str(&cluster.send(Request::get(&path), Vec::new()).await?)?) };
    parse.await.with_context(|| format!("asking the k3s server for {path}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pod_range_is_read_as_go_writes_it() {
        let range = |json| serde_json::from_str::<PodNetwork>(json).unwrap().range();
        let default = r#"{"ClusterIPRange": {"IP": "10.42.0.0", "Mask": "//8AAA=="}, "Other": 1}"#;
        assert_eq!(range(default), "10.42.0.0/16".parse().ok());
        assert_eq!(range(r#"{"ClusterIPRange": null}"#), None);
    }
}
