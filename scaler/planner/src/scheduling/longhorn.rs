//! Longhorn starts an instance manager on each of its nodes, without a DaemonSet. It asks for a share of the node's CPU.

use muster_model::{Controller, Needs, Snapshot};

use super::NodeSpec;

/// The newest one, as the model for those to come.
pub struct InstanceManager<'a> {
    needs: &'a Needs,
    cpu_of_its_node: i64,
}

impl<'a> InstanceManager<'a> {
    pub fn find(snapshot: &Snapshot<'a>) -> Option<Self> {
        let serving = snapshot.pods_among(&snapshot.pod_index.serving_their_node).map(|named| named.pod);
        let managers = serving.filter(|pod| pod.controller == Controller::NodeService);
        let newest = managers.max_by_key(|pod| pod.created)?;
        let cpu_of_its_node = snapshot.cluster.nodes.get(newest.node()?)?.allocatable.cpu;
        (cpu_of_its_node > 0).then_some(Self { needs: &newest.needs, cpu_of_its_node })
    }

    /// In thousandths of a core.
    pub fn cpu_on(&self, node: &NodeSpec) -> i64 {
        if !node.is_open_to(self.needs) {
            return 0;
        }
        node.allocatable.cpu.saturating_mul(self.needs.requests.cpu) / self.cpu_of_its_node
    }
}
