//! Which node an earlier plan has meant for a pod that is being moved, or for its successor.

use foldhash::HashMap;
use muster_model::PodId;

use crate::{cluster_state::ClusterState, machines::PlannedMachines, scheduling::NodeId};

/// `pods` are those that need a place.
pub fn of_moves(machines: &PlannedMachines, state: &ClusterState, pods: &[PodId]) -> HashMap<PodId, NodeId> {
    let snapshot = machines.snapshot;
    let mut nominations = HashMap::default();

    // By workload: a node for each pod that has been evicted, and whose successor has not arrived.
    let mut vacancies = HashMap::<&str, Vec<NodeId>>::default();
    let mut arrived = Vec::new();
    for machine in machines.iter() {
        let Some(removal) = machine.phase.removal() else { continue };
        for planned in &machine.decision.notes.moves {
            let Some(&node) = state.by_name.get(planned.node.as_str()) else { continue };
            // A StatefulSet's successor has the same name.
            let namesake = snapshot.pod_id(&planned.pod);
            if let Some(pod) =
                namesake.filter(|id| state.displaced.contains(id) || snapshot.pods[*id].pod.node().is_none())
            {
                nominations.insert(pod, node);
                continue;
            }
            let successor = snapshot.pod_ids_on(&planned.node).iter().find(|id| {
                let pod = snapshot.pods[**id].pod;
                *pod.workload == planned.workload && pod.created >= Some(removal.since) && !arrived.contains(*id)
            });
            match successor {
                Some(&id) => arrived.push(id),
                None => vacancies.entry(&planned.workload).or_default().push(node),
            }
        }
    }

    // A pod that has been steered already keeps to its node, and the others share what is left.
    let mut unsteered = Vec::new();
    for &id in pods.iter().filter(|id| !state.displaced.contains(id)) {
        let pod = snapshot.pods[id].pod;
        match pod.steered_to.iter().rev().find_map(|name| state.by_name.get(name.as_str())) {
            Some(&node) => {
                let nodes = vacancies.entry(&pod.workload).or_default();
                if let Some(place) = nodes.iter().position(|&vacant| vacant == node) {
                    nodes.remove(place);
                }
                nominations.insert(id, node);
            }
            None if !nominations.contains_key(&id) => unsteered.push(id),
            None => {}
        }
    }
    for id in unsteered {
        let vacant = vacancies.get_mut(snapshot.pods[id].pod.workload.as_str()).and_then(Vec::pop);
        nominations.extend(vacant.map(|node| (id, node)));
    }
    nominations
}
