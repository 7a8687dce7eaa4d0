use muster_shared::{keys, resources::CloudController};

use super::{Cluster, Node, Settings};

/// What a new machine must be told about the cluster's servers.
#[derive(Clone, Debug, PartialEq)]
pub struct ControlPlane {
    pub cloud_controller: CloudController,
    /// The oldest server's, since no node may be newer than any server.
    pub version: Option<String>,
}

impl ControlPlane {
    pub fn of(cluster: &Cluster, settings: &Settings) -> Self {
        // A worker may be able to give itself the role.
        let unmanaged = || cluster.nodes.iter().filter(|(name, _)| !cluster.machines.contains_key(*name));
        let servers: Vec<&Node> =
            unmanaged().map(|(_, node)| node).filter(|node| node.labels.contains_key(keys::CONTROL_PLANE)).collect();
        let shown_by = |node: &Node| match node.provider_id.split_once("://") {
            Some(("k3s", _)) => CloudController::Embedded,
            Some(("hcloud" | "hrobot", _)) => CloudController::Hetzner,
            _ => CloudController::None,
        };
        let initialised = servers.iter().find(|node| !node.provider_id.is_empty());
        let shown = initialised.or(servers.first()).map_or(CloudController::Embedded, |node| shown_by(node));
        let versions = servers.iter().map(|node| &node.kubelet_version).filter(|version| !version.is_empty());
        Self {
            cloud_controller: settings.cloud_controller.unwrap_or(shown),
            version: versions.min_by_key(|version| version_order(version)).cloned(),
        }
    }
}

/// Whether `version` is an older Kubernetes release than `other`, whatever their k3s builds.
pub fn is_older(version: &str, other: &str) -> bool {
    version_order(version).iter().take(3).lt(version_order(other).iter().take(3))
}

/// Sorts `v1.9.0+k3s1` before `v1.10.0+k3s1`.
fn version_order(version: &str) -> Vec<u64> {
    version.split(|c: char| !c.is_ascii_digit()).filter_map(|number| number.parse().ok()).collect()
}
