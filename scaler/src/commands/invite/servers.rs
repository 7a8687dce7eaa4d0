//! Where an invited machine finds the k3s servers.

use std::net::{IpAddr, SocketAddr};

use anyhow::{Context, Result};
use k8s_openapi::api::{core::v1::Node, discovery::v1::EndpointSlice};
use kube::{Api, Client, ResourceExt, api::ListParams};
use muster_shared::{k3s::FLANNEL_ADDRESS, keys};
use reqwest::Url;

use crate::snapshot::first_endpoint;

/// One that answers is enough, and the line should stay short.
const MOST_PEERS: usize = 3;

pub struct Servers {
    advertised: Option<SocketAddr>,
    /// Their addresses on the network that carries pods' traffic.
    pub peers: Vec<SocketAddr>,
}

impl Servers {
    pub async fn find(client: &Client) -> Result<Self> {
        let slice = Api::<EndpointSlice>::namespaced(client.clone(), "default").get_opt("kubernetes").await;
        let advertised = slice.context("reading the API server's EndpointSlice")?.and_then(first_endpoint);
        let servers = ListParams::default().labels(keys::CONTROL_PLANE);
        let nodes = Api::<Node>::all(client.clone()).list(&servers).await.context("listing the k3s servers' Nodes")?;
        let peer = |node| Some(SocketAddr::new(pod_traffic_address(node)?, advertised?.port()));
        Ok(Self { advertised, peers: nodes.iter().filter_map(peer).take(MOST_PEERS).collect() })
    }

    /// The operator's own address for the cluster, unless it is a tunnel, a proxy's path or k3s's 127.0.0.1.
    pub fn url(&self, kubeconfig: &str) -> Result<String> {
        let is_local = |host: &str| {
            let ip = host.trim_matches(['[', ']']).parse::<IpAddr>();
            host == "localhost" || ip.is_ok_and(|ip| ip.is_loopback() || ip.is_unspecified())
        };
        let is_usable =
            |url: &Url| url.scheme() == "https" && url.path() == "/" && !url.host_str().is_none_or(is_local);
        let own = Url::parse(kubeconfig).ok().filter(is_usable).map(|url| url.origin().ascii_serialization());
        own.or_else(|| Some(format!("https://{}", self.advertised?)))
            .context("the kubeconfig's server is of no use on another machine: pass --server-url https://HOST:6443")
    }
}

fn pod_traffic_address(node: &Node) -> Option<IpAddr> {
    let addresses = node.status.iter().flat_map(|status| status.addresses.iter().flatten());
    let mut internal = addresses.filter(|address| address.type_ == "InternalIP").map(|address| &address.address);
    node.annotations().get(FLANNEL_ADDRESS).or_else(|| internal.next())?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_that_only_the_operator_can_use_gives_way_to_the_advertised_one() {
        let servers = Servers { advertised: "10.0.0.2:6443".parse().ok(), peers: Vec::new() };
        assert_eq!(servers.url("https://k3s.example.com:6443/").unwrap(), "https://k3s.example.com:6443");
        for own in ["https://127.0.0.1:6443/", "https://[::1]:6443/", "https://rancher.example.com/k8s/clusters/c-1"] {
            assert_eq!(servers.url(own).unwrap(), "https://10.0.0.2:6443");
        }
        let unknown = Servers { advertised: None, peers: Vec::new() };
        assert!(unknown.url("https://localhost:6443/").unwrap_err().to_string().contains("--server-url"));
    }
}
