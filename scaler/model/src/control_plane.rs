use muster_shared::{keys, resources::CloudController};

use crate::{
    cluster::{Addresses, Cluster, Node},
    settings::Settings,
};

/// Enough to see whether they agree, however many workers a cluster has.
const MOST_MODELS: usize = 9;

/// What a new machine must be told about the cluster's servers.
#[derive(Clone, Debug, PartialEq)]
pub struct ControlPlane {
    pub cloud_controller: CloudController,
    /// Why that is only a guess.
    pub cloud_controller_doubt: Option<String>,
    /// Whether Hetzner's cloud controller makes a route for each node, and taints those that it cannot give one.
    pub has_routes: bool,
    /// The oldest server's, since no node may be newer than any server.
    pub version: Option<String>,
    /// The nodes that new ones take after, by name: the servers, or else workers that Muster does not manage.
    pub models: Vec<(String, Addresses)>,
}

type Named<'c> = (&'c String, &'c Node);

impl ControlPlane {
    pub fn of(cluster: &Cluster, settings: &Settings) -> Self {
        // A worker may be able to give itself the role.
        let unmanaged = || cluster.nodes.iter().filter(|(name, _)| !cluster.machines.contains_key(*name));
        let servers: Vec<Named> =
            unmanaged().filter(|(_, node)| node.labels.contains_key(keys::CONTROL_PLANE)).collect();
        let mut models = servers.clone();
        if models.is_empty() {
            // A server that runs no agent has no Node.
            models.extend(unmanaged().filter(|(_, node)| !node.labels.contains_key(keys::POOL)).take(MOST_MODELS));
        }

        let (cloud_controller, cloud_controller_doubt) = match settings.cloud_controller {
            Some(given) => (given, None),
            None => shown_by(&models),
        };
        let configured = cluster.pods_of("kube-system").find_map(|pod| pod.makes_routes);
        let was_routed = || models.iter().any(|(_, node)| node.was_given_route);
        let versions = servers.iter().map(|(_, node)| &node.kubelet_version).filter(|version| !version.is_empty());
        Self {
            has_routes: cloud_controller == CloudController::Hetzner && configured.unwrap_or_else(was_routed),
            cloud_controller,
            cloud_controller_doubt,
            version: versions.min_by_key(|version| version_order(version)).cloned(),
            models: models.iter().map(|(name, node)| ((*name).clone(), node.addresses)).collect(),
        }
    }
}

/// The cloud controller that has initialised these nodes, and any reason to doubt it.
fn shown_by(nodes: &[Named]) -> (CloudController, Option<String>) {
    let with = |wanted| nodes.iter().find(|(_, node)| node.cloud_controller == Some(wanted)).map(|(name, _)| *name);
    match (with(CloudController::Hetzner), with(CloudController::Embedded), with(CloudController::None)) {
        (Some(one), Some(other), _) => {
            let doubt = format!("Hetzner's cloud controller initialised node {one}, and k3s's own node {other}");
            (CloudController::Hetzner, Some(doubt))
        }
        (Some(_), None, _) => (CloudController::Hetzner, None),
        (None, Some(_), _) => (CloudController::Embedded, None),
        (None, None, Some(_)) => (CloudController::None, None),
        (None, None, None) => {
            let doubt = nodes.first().map(|(name, _)| format!("no cloud controller has initialised node {name}"));
            (CloudController::Embedded, doubt)
        }
    }
}

/// Whether `version` is an older Kubernetes release than `other`, whatever their k3s builds.
pub fn is_older(version: &str, other: &str) -> bool {
    version != other && version_order(version).iter().take(3).lt(version_order(other).iter().take(3))
}

/// Sorts `v1.9.0+k3s1` before `v1.10.0+k3s1`.
fn version_order(version: &str) -> Vec<u64> {
    version.split(|c: char| !c.is_ascii_digit()).filter_map(|number| number.parse().ok()).collect()
}
