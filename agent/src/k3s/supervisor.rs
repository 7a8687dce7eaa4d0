//! The `/v1-k3s` endpoints, asked here to learn what k3s is about to meet, or has met.

use std::net::{IpAddr, Ipv4Addr};

use anyhow::{Context, Result};
use http::Request;
use serde::Deserialize;
use serde_json::Value;

use crate::cluster::{Cluster, refused_with};

/// How the cluster carries pods' traffic.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct PodNetwork {
    #[serde(rename = "FlannelBackend")]
    pub backend: String,
    /// Go's `net.IPNet`.
    #[serde(rename = "ClusterIPRange")]
    range: Value,
}

impl PodNetwork {
    pub fn range(&self) -> Option<(Ipv4Addr, u8)> {
        let IpAddr::V4(base) = self.range["IP"].as_str()?.parse().ok()? else { return None };
        // The mask is base64, whose letters stand for six bits each; a prefix is the count of set bits.
        const BASE64: &str = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
        let letters = self.range["Mask"].as_str()?.chars().filter_map(|letter| BASE64.find(letter));
        let prefix = letters.map(usize::count_ones).sum::<u32>().try_into().ok()?;
        Some((base, prefix)).filter(|_| (1..=32).contains(&prefix))
    }
}

pub async fn pod_network(cluster: &Cluster) -> Result<PodNetwork> {
    get(cluster, "config").await
}

/// As `host:port`. k3s opens a tunnel to each, whatever address it joined through.
pub async fn advertised_addresses(cluster: &Cluster) -> Result<Vec<String>> {
    Ok(get::<Option<_>>(cluster, "apiservers").await?.unwrap_or_default())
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
        assert_eq!(range(default), Some((Ipv4Addr::new(10, 42, 0, 0), 16)));
        assert_eq!(range(r#"{"ClusterIPRange": null}"#), None);
    }
}
