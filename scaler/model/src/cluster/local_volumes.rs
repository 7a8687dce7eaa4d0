//! Which nodes hold the data of a volume.

use foldhash::HashMap;
use muster_shared::{keys, resources::Labels};

use super::{Cluster, Volume};

/// By node: a volume whose data is on its own disk.
pub fn local_volumes(cluster: &Cluster) -> HashMap<&str, &str> {
    let mut by_node = HashMap::default();
    for (name, volume) in &cluster.volumes {
        by_node.extend(volume.local_to.iter().map(|node| (node.as_str(), name.as_str())));
        if volume.is_local_by_label {
            by_node.extend(oldest_selected(cluster, volume).map(|node| (node, name.as_str())));
        }
    }
    if by_node.is_empty() {
        return by_node;
    }
    // Most volumes name the hostname label, which some providers set to another name than the Node's.
    for (name, node) in &cluster.nodes {
        if let Some(&volume) = node.labels.get(keys::HOSTNAME).and_then(|hostname| by_node.get(hostname.as_str())) {
            by_node.insert(name, volume);
        }
    }
    by_node
}

/// New servers may have the label too, and cannot all be kept. The first to have it must not lose its protection
/// to them, whether it is down or has lost its Node.
fn oldest_selected<'c>(cluster: &'c Cluster, volume: &Volume) -> Option<&'c str> {
    let mut selected = HashMap::default();
    for (name, node) in cluster.nodes.iter().filter(|(_, node)| selects(volume, &node.labels)) {
        selected.insert(name.as_str(), node.created);
    }
    // A Node can register anew, so a server's own age counts where it is known.
    for machine in cluster.machines.values() {
        let name = machine.node_name();
        let has_lost_node = machine.spec.joined_at.is_some() && !cluster.nodes.contains_key(name);
        if selected.contains_key(name) || (has_lost_node && selects(volume, &machine.spec.node.labels)) {
            let billed_since = machine.spec.server.as_ref().and_then(|purchase| purchase.billed_since.as_ref());
            selected.insert(name, billed_since.or(machine.metadata.creation_timestamp.as_ref()).map(|time| time.0));
        }
    }
    selected.into_iter().min_by_key(|&(name, created)| (created, name)).map(|(name, _)| name)
}

/// A volume that keeps its data on the disk of some node with these labels.
pub fn possibly_local_volume<'c>(cluster: &'c Cluster, labels: &Labels) -> Option<&'c str> {
    let mut by_label = cluster.volumes.iter().filter(|(_, volume)| volume.is_local_by_label);
    by_label.find(|(_, volume)| selects(volume, labels)).map(|(name, _)| name.as_str())
}

fn selects(volume: &Volume, labels: &Labels) -> bool {
    volume.reach.iter().all(|any| any.0.iter().any(|all| all.matches(labels)))
}

/// By node: the budget with which Longhorn guards it.
pub fn longhorn_budgets(cluster: &Cluster) -> HashMap<&str, &str> {
    let budgets = cluster.budgets.iter();
    budgets.filter_map(|(name, budget)| Some((budget.longhorn_node.as_deref()?, name.as_str()))).collect()
}
