//! Whether a volume's data would be lost with a machine.

use super::MachineInfo;
use crate::{
    cluster::{Controller, NamedPod, Pod, SafeToEvict, possibly_local_volume},
    reasons::printable,
    snapshot::Snapshot,
};

impl MachineInfo<'_> {
    pub(super) fn data_on_disk(&self) -> Option<String> {
        let (snapshot, name) = (self.snapshot, self.name);
        if !self.has_joined() {
            return None;
        }
        if let Some(volume) = snapshot.local_volume(self.node_name) {
            return Some(format!("the data of volume {volume} is on its own disk"));
        }
        if let Some(detail) = self.data_of_pods() {
            return Some(detail);
        }
        // Somebody may have deleted that pod by force, so that its successor starts.
        if let Some(node) = self.node.filter(|_| self.has_been_ready() && !self.is_ready())
            && let Some(volume) = possibly_local_volume(snapshot.cluster, &node.labels)
        {
            return Some(format!(
                "the data of volume {volume}, which selects its labels, may be on its disk: if not, `kubectl delete mm {name}`"
            ));
        }
        let budget = snapshot.longhorn_budget(self.node_name).filter(|_| !self.runs_instance_manager())?;
        Some(format!(
            "its disk may have a Longhorn volume's last replica, since the budget {budget} guards it: \
             once Longhorn shows those volumes healthy, `kubectl delete mm {name}`"
        ))
    }

    /// A volume that names no node has its data where its pod runs. That pod keeps the node from a scale-down, but
    /// neither repair nor a pool's deletion looks at pods.
    fn data_of_pods(&self) -> Option<String> {
        let is_pool_deleted = self.pool.is_some_and(|pool| pool.metadata.deletion_timestamp.is_some());
        if self.is_ready() && !is_pool_deleted {
            return None;
        }
        for NamedPod { name, pod } in self.snapshot.pods_on(self.node_name) {
            let may_keep_it = !pod.serves_its_node() && pod.safe_to_evict != SafeToEvict::Yes;
            if may_keep_it && let Some(path) = claimed_path(self.snapshot, pod) {
                let (path, machine) = (printable(path), self.name);
                return Some(format!(
                    "{name} has claimed {path} on its own disk: if that may be lost, `kubectl delete mm {machine}`"
                ));
            }
        }
        None
    }

    /// Only then does Longhorn's budget hold a drain. That pod is deleted on a dead node, and comes back after it.
    fn runs_instance_manager(&self) -> bool {
        let is_running = |pod: &Pod| pod.controller == Controller::NodeService && pod.ready && pod.stops_by.is_none();
        self.is_ready() && self.snapshot.pods_on(self.node_name).any(|named| is_running(named.pod))
    }
}

/// Of a `local` or `hostPath` volume that names no node.
pub(super) fn claimed_path<'a>(snapshot: &Snapshot<'a>, pod: &Pod) -> Option<&'a String> {
    let cluster = snapshot.cluster;
    let of_claim = |claim: &String| cluster.volumes.get(cluster.claims.get(claim)?.volume.as_ref()?)?.path.as_ref();
    pod.claims.iter().filter(|claim| !pod.dispensable_claims.contains(claim)).find_map(of_claim)
}
