//! Where an invited machine finds the k3s servers.

use std::net::{IpAddr, SocketAddr};

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::{core::v1::Node, discovery::v1::EndpointSlice};
use kube::{Api, Client, ResourceExt, api::ListParams};
use muster_model::ready_endpoints;
use muster_shared::{
    k3s::{FLANNEL_ADDRESS, is_local_url},
    keys,
};
use reqwest::Url;

/// One that answers is enough, and the line should stay short.
const MOST_PEERS: usize = 3;
/// Enough for a load balancer, and a private and a public address of each of five servers.
const MOST_URLS: usize = 11;

pub struct Servers {
    /// Those that they advertise, and then the others of their Nodes.
    addresses: Vec<SocketAddr>,
    /// Their addresses on the network that carries pods' traffic.
    pub peers: Vec<SocketAddr>,
}

impl Servers {
    pub async fn find(client: &Client) -> Result<Self> {
        let slice = Api::<EndpointSlice>::namespaced(client.clone(), "default").get_opt("kubernetes").await;
        let advertised = slice.context("reading the API server's EndpointSlice")?.and_then(ready_endpoints);
        let servers = ListParams::default().labels(keys::CONTROL_PLANE);
        let nodes = Api::<Node>::all(client.clone()).list(&servers).await.context("listing the k3s servers' Nodes")?;
        Ok(Self::new(advertised.unwrap_or_default(), &nodes.items))
    }

    fn new(advertised: Vec<SocketAddr>, nodes: &[Node]) -> Self {
        let port = advertised.first().map(SocketAddr::port);
        let with_port = |ip: IpAddr| Some(SocketAddr::new(ip, port?));
        let mut addresses = advertised;
        for kind in ["InternalIP", "ExternalIP"] {
            addresses.extend(nodes.iter().flat_map(|node| addresses_of(node, kind)).filter_map(with_port));
        }
        let peers = nodes.iter().filter_map(pod_traffic_address).filter_map(with_port).take(MOST_PEERS).collect();
        Self { addresses, peers }
    }

    /// Which of them a firewall lets the machine reach cannot be told from here, so it gets them all.
    ///
    /// First comes the operator's own address, unless that is a tunnel, a proxy's path or k3s's 127.0.0.1.
    /// `of_scaler` is the one that bought servers are given, which is often a load balancer's.
    pub fn urls(&self, kubeconfig: &str, of_scaler: Option<String>) -> Result<Vec<String>> {
        let is_usable = |url: &Url| url.scheme() == "https" && url.path() == "/" && !is_local_url(url.as_str());
        let own = Url::parse(kubeconfig).ok().filter(is_usable).map(|url| url.origin().ascii_serialization());
        let mut urls = Vec::from_iter(own);
        for url in of_scaler.into_iter().chain(self.addresses.iter().map(|address| format!("https://{address}"))) {
            if !urls.contains(&url) && urls.len() < MOST_URLS {
                urls.push(url);
            }
        }
        ensure!(
            !urls.is_empty(),
            "the kubeconfig's server is of no use on another machine: pass --server-url https://HOST:6443"
        );
        Ok(urls)
    }
}

fn addresses_of(node: &Node, kind: &str) -> Vec<IpAddr> {
    let addresses = node.status.iter().flat_map(|status| status.addresses.iter().flatten());
    addresses.filter(|address| address.type_ == kind).filter_map(|address| address.address.parse().ok()).collect()
}

fn pod_traffic_address(node: &Node) -> Option<IpAddr> {
    match node.annotations().get(FLANNEL_ADDRESS) {
        Some(address) => address.parse().ok(),
        None => addresses_of(node, "InternalIP").first().copied(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_machine_gets_every_address_once_but_none_that_only_the_operator_can_use() {
        let addresses = json!([
            {"type": "ExternalIP", "address": "203.0.113.2"},
            {"type": "InternalIP", "address": "10.0.0.2"},
            {"type": "Hostname", "address": "first"},
        ]);
        let node = serde_json::from_value(json!({"status": {"addresses": addresses}})).unwrap();
        let advertised = ["10.0.0.2:6443", "10.0.0.3:6443"].map(|address| address.parse().unwrap());
        let servers = Servers::new(advertised.into(), &[node]);
        let theirs = ["https://10.0.0.2:6443", "https://10.0.0.3:6443", "https://203.0.113.2:6443"];

        let urls = servers.urls("https://k3s.example.com:6443/", Some("https://10.0.0.9:6443".into())).unwrap();
        assert_eq!(urls, [&["https://k3s.example.com:6443", "https://10.0.0.9:6443"], &theirs[..]].concat());
        for own in ["https://127.0.0.1:6443/", "https://[::1]:6443/", "https://rancher.example.com/k8s/clusters/c-1"] {
            assert_eq!(servers.urls(own, None).unwrap(), theirs);
        }
        let unknown = Servers::new(Vec::new(), &[]);
        assert!(unknown.urls("https://localhost:6443/", None).unwrap_err().to_string().contains("--server-url"));
    }
}
