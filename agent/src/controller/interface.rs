//! An interface can come back from a reboot under another name, and k3s knows it only by name.

use std::time::Duration;

use anyhow::Result;
use tracing::info;

use crate::{
    host::{Host, network, systemd},
    k3s::{self, Config},
    managed_files,
    registration::Network,
    state::State,
    yaml::parse_yaml,
};

/// Waits for the node's address to appear, and points k3s at the interface that holds it. It needs no cluster.
pub async fn follow_rename(host: &Host) -> Result<()> {
    let network = State::load(host)?.registration.and_then(|registration| registration.network);
    let Some(Network { interface: known, interface_address, address, .. }) = network else { return Ok(()) };
    let Some(ip) = interface_address.or(address) else { return Ok(()) };
    let mut pause = Duration::from_millis(500);
    let current = loop {
        if let Some(found) = network::addresses(host).await?.into_iter().find(|address| address.ip == ip) {
            break found.interface;
        }
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(Duration::from_secs(10));
    };
    let mut config: Config = parse_yaml(&host.read_text(k3s::DROP_IN)?.unwrap_or_default())?;
    if current == known || config.is_empty() {
        return Ok(());
    }
    info!("{ip} has moved from {known} to {current}");
    config.insert("flannel-iface".into(), current.as_str().into());
    managed_files::write(host, k3s::DROP_IN, k3s::to_yaml(&config).as_bytes(), 0o644)?;
    State::update(host, |state| {
        if let Some(network) = state.registration.as_mut().and_then(|registration| registration.network.as_mut()) {
            network.interface = current;
        }
    })?;
    // The old name may now be the public interface's, and k3s running on that.
    systemd::systemctl(host, &["restart", "--no-block", systemd::K3S]).await
}
