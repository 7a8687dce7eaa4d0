//! Stopping k3s with its containers, and removing its state. Unlike k3s's own script, this keeps people's data.

use std::path::PathBuf;

use anyhow::Result;
use tracing::{debug, warn};

use super::{NODE_PASSWORD, data_folder, firewall, has_vpn, other_config};
use crate::host::{Host, removal, systemd};

const RUNTIME_FOLDERS: [&str; 4] = ["/run/k3s", "/run/flannel", "/var/lib/kubelet", "/var/lib/cni"];
const LINKS: [&str; 5] = ["cni0", "flannel.1", "flannel-v6.1", "flannel-wg", "flannel-wg-v6"];

pub async fn stop(host: &Host) -> Result<()> {
    systemd::disable_now(host, systemd::K3S).await?;
    // Containers outlive k3s, and their shims stay in its control group.
    try_to(host, "systemctl", &["stop", "cri-containerd-*.scope"]).await;
    try_to(host, "systemctl", &["kill", "--signal=KILL", systemd::K3S]).await;
    if let Err(error) = firewall::remove_rules(host).await {
        warn!("k3s's iptables rules last until the next reboot: {error:#}");
    }
    Ok(())
}

/// Where local-path volumes live.
pub fn storage(host: &Host) -> Result<String> {
    Ok(format!("{}/storage", data_folder(host)?))
}

/// Returns the mount points that were left in place.
pub async fn remove_state(host: &Host) -> Result<Vec<PathBuf>> {
    let data = data_folder(host)?;
    for folder in RUNTIME_FOLDERS {
        for mount in removal::mounts_in(host, folder)? {
            try_to(host, "umount", &[&mount.to_string_lossy()]).await;
        }
    }
    for namespace in host.list("/run/netns")? {
        if let Some(name) = namespace.rsplit('/').next().filter(|name| name.starts_with("cni-")) {
            try_to(host, "ip", &["netns", "delete", name]).await;
        }
    }
    for link in LINKS {
        try_to(host, "ip", &["link", "delete", link]).await;
    }
    // The Node's range for pods will be another's.
    if has_vpn(&other_config(host)?) {
        try_to(host, "tailscale", &["set", "--advertise-routes="]).await;
    }
    // Only what k3s makes there: the data folder can be any that its owner chose. Images are put in by hand.
    let own = [format!("{data}/agent"), format!("{data}/data")];
    let kept = [format!("{data}/agent/images")];
    let mut mounts = Vec::new();
    for folder in RUNTIME_FOLDERS.into_iter().chain(own.iter().map(String::as_str)) {
        mounts.extend(removal::remove_tree(host, folder, &kept)?);
    }
    forget_identity(host)?;
    Ok(mounts)
}

/// Makes k3s join as a new node at its next start.
pub fn forget_identity(host: &Host) -> Result<()> {
    let files = host.list(&format!("{}/agent", data_folder(host)?))?;
    let is_credential = |path: &&String| [".crt", ".key", ".kubeconfig"].iter().any(|kind| path.ends_with(kind));
    files.iter().filter(is_credential).try_for_each(|path| host.remove(path))?;
    host.remove(NODE_PASSWORD)
}

/// For things that may not exist. What stays mounted is found again by the removal.
async fn try_to(host: &Host, program: &str, arguments: &[&str]) {
    if let Err(error) = host.run(program, arguments).await {
        debug!("{error:#}");
    }
}
