//! Which interface k3s runs on, and whether the cluster can be reached from it.
//!
//! A node that fails these checks would turn Ready, and its pods would reach nothing.

use std::{
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use futures::future::select_ok;
use muster_shared::{
    k3s::ADDRESS_KEYS,
    resources::{NodeAddresses, NodeProfileSpec},
};
use tokio::{
    net::TcpStream,
    time::{Instant, sleep, timeout},
};

use super::addresses::{self, ON_PRIVATE_NETWORK};
use crate::{
    agent::Agent,
    cluster::{
        Cluster,
        supervisor::{self, PodNetwork},
    },
    error::Refusal,
    host::{
        Host,
        network::{self, Address, is_private, is_public_v4},
    },
    k3s,
    registration::Network,
};

const ADDRESS_TIMEOUT: Duration = Duration::from_secs(20);
const PROBE_TIMEOUT: Duration = Duration::from_secs(8);

pub struct Choice {
    pub network: Option<Network>,
    /// The profile or the machine's own configuration chose the address.
    pub is_overlay: bool,
}

/// The interface is known by its address alone: names and MTUs differ between server types.
pub async fn wait_for(host: &Host, address: &str) -> Result<Address> {
    let ip: IpAddr = address.parse().with_context(|| format!("the Machine's private address {address:?}"))?;
    let deadline = Instant::now() + ADDRESS_TIMEOUT;
    loop {
        if let Some(found) = network::addresses(host).await?.into_iter().find(|address| address.ip == ip) {
            return Ok(found);
        }
        ensure!(Instant::now() < deadline, "no interface has the private address {ip} yet; k3s starts once one does");
        sleep(Duration::from_millis(500)).await;
    }
}

pub async fn choose(
    agent: &Agent,
    cluster: &Cluster,
    profile: &NodeProfileSpec,
    wanted: Option<NodeAddresses>,
    private: Option<Address>,
) -> Result<Choice> {
    let config = k3s::other_config(&agent.host)?;
    if k3s::has_vpn(&config) {
        // k3s brings that network up itself, so there is nothing to check yet.
        return Ok(Choice { network: None, is_overlay: true });
    }
    let mut addresses = network::addresses(&agent.host).await?;
    addresses.retain(|address| !is_of_pods(&address.interface));
    let pods = supervisor::pod_network(cluster).await?;
    let peer = reach_servers(agent, cluster).await?;
    check_pod_range(&pods, &addresses)?;
    let wanted = if wanted.is_none() && private.is_some() { Some(ON_PRIVATE_NETWORK) } else { wanted };
    // An image's configuration cannot know a bought server's address, so there only the profile overrules it.
    let overruling = if wanted.is_some() { &profile.k3s_config } else { &config };
    if ADDRESS_KEYS.iter().any(|key| overruling.contains_key(*key)) {
        return Ok(Choice { network: None, is_overlay: true });
    }
    let has_external = config.contains_key("node-external-ip");
    if let Some(mut wanted) = wanted {
        if has_external {
            wanted.external_ip = Some(false);
        }
        let network = addresses::of_server(wanted, private.as_ref(), &addresses, pods.families())?;
        return Ok(Choice { network: Some(network), is_overlay: false });
    }

    let source = peer.and_then(network::source_towards);
    if let (Some(source), Some(peer)) = (source, peer) {
        check_return_path(&pods, source, peer.ip(), has_external)?;
    }
    // Left to itself k3s takes the interface of the default route, which is not the one that the servers are on.
    let shared = addresses.iter().find(|address| Some(address.ip) == source && is_private(address.ip));
    Ok(Choice { network: addresses::of_joined(shared, &addresses, pods.families())?, is_overlay: false })
}

fn is_of_pods(interface: &str) -> bool {
    ["cni", "flannel", "cilium", "vxlan", "tunl"].iter().any(|own| interface.starts_with(own))
}

/// Returns a server's address on the network that carries pods' traffic, as far as that is known.
async fn reach_servers(agent: &Agent, cluster: &Cluster) -> Result<Option<SocketAddr>> {
    let advertised = supervisor::advertised_addresses(cluster).await?;
    let tunnel = any_of(&advertised).await.map_err(|cause| {
        Refusal(format!(
            "the servers advertise {}, which this machine cannot reach ({cause}): connect it to that network, or set advertise-address on the servers",
            advertised.join(", ")
        ))
    })?;
    let peers: Vec<_> = agent.settings.peers.iter().map(SocketAddr::to_string).collect();
    let peer = any_of(&peers).await.map_err(|cause| {
        Refusal(format!(
            "the pod network runs between addresses such as {}, which this machine cannot reach ({cause}): connect it to that network, or run the cluster over WireGuard or Tailscale",
            peers.join(", ")
        ))
    })?;
    Ok(peer.or(tunnel))
}

/// One is enough, since a server may be down for an upgrade.
async fn any_of(addresses: &[String]) -> std::io::Result<Option<SocketAddr>> {
    if addresses.is_empty() {
        return Ok(None);
    }
    let attempts = select_ok(addresses.iter().map(|address| Box::pin(TcpStream::connect(address))));
    let (stream, _) = timeout(PROBE_TIMEOUT, attempts).await??;
    stream.peer_addr().map(Some)
}

fn check_pod_range(pods: &PodNetwork, addresses: &[Address]) -> Result<()> {
    let Some(range) = pods.range() else { return Ok(()) };
    for Address { interface, ip, prefix, .. } in addresses.iter().filter(|address| !is_of_pods(&address.interface)) {
        // A wider local network is fine: the routes to pods are more specific.
        if matches!(ip, IpAddr::V4(ip) if range.contains(ip)) {
            bail!(Refusal(format!(
                "{interface} has {ip}/{prefix}, inside the cluster's pod range {range}: move that network to another range"
            )));
        }
    }
    Ok(())
}

fn check_return_path(pods: &PodNetwork, source: IpAddr, peer: IpAddr, has_external_ip: bool) -> Result<()> {
    if has_external_ip && pods.uses_external_ip {
        return Ok(());
    }
    if matches!(pods.backend.as_str(), "vxlan" | "host-gw") && is_private(source) && is_public_v4(peer) {
        let of_servers = if pods.uses_external_ip { "" } else { "flannel-external-ip on the servers, and " };
        bail!(Refusal(format!(
            "this machine is behind NAT at {source}, where the cluster's {} pod network cannot reach it: run the cluster over WireGuard or Tailscale, or set {of_servers}node-external-ip in /etc/rancher/k3s/config.yaml",
            pods.backend
        )));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn pods(backend: &str) -> PodNetwork {
        let range = json!({"IP": "10.42.0.0", "Mask": "//8AAA=="});
        serde_json::from_value(json!({"FlannelBackend": backend, "ClusterIPRange": range})).unwrap()
    }

    #[test]
    fn vxlan_cannot_reach_a_machine_behind_nat() {
        let (home, public) = ([192, 168, 1, 5].into(), [203, 0, 113, 1].into());
        assert!(check_return_path(&pods("vxlan"), home, public, false).unwrap_err().to_string().contains("WireGuard"));
        assert!(check_return_path(&pods("wireguard-native"), home, public, false).is_ok());
        assert!(check_return_path(&pods("vxlan"), home, [10, 0, 0, 2].into(), false).is_ok());
        assert!(check_return_path(&pods("vxlan"), [198, 51, 100, 7].into(), public, false).is_ok());
    }

    #[test]
    fn an_external_address_helps_behind_nat_only_if_the_servers_have_flannel_use_it() {
        let (home, public) = ([192, 168, 1, 5].into(), [203, 0, 113, 1].into());
        let refusal = check_return_path(&pods("vxlan"), home, public, true).unwrap_err();
        assert!(refusal.to_string().contains("flannel-external-ip on the servers"));

        let pods = serde_json::from_value(json!({"FlannelBackend": "vxlan", "FlannelExternalIP": true})).unwrap();
        assert!(check_return_path(&pods, home, public, true).is_ok());
        assert!(check_return_path(&pods, home, public, false).is_err());
    }

    #[test]
    fn a_local_network_inside_the_pod_range_is_refused() {
        let on = |interface: &str, ip: [u8; 4]| {
            [Address { interface: interface.into(), ip: ip.into(), prefix: 24, is_dynamic: false }]
        };
        assert!(check_pod_range(&pods("vxlan"), &on("eth0", [10, 42, 0, 9])).is_err());
        assert!(check_pod_range(&pods("vxlan"), &on("cni0", [10, 42, 0, 1])).is_ok());
        assert!(check_pod_range(&pods("vxlan"), &on("eth0", [10, 41, 0, 9])).is_ok());
    }
}
