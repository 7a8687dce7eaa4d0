//! Notices servers that did not take the pods that they were bought for, so that none is bought in vain again at once.

use std::rc::Rc;

use muster_model::{Binding, PodId};
use muster_shared::resources::{Refusal, RemovalReason};

use crate::{
    cluster_state::ClusterState,
    history::{Evidence, History},
    machines::{PlannedMachine, PlannedMachines},
    scheduling::{FailedFilter, NodeId, Schedulable, Scheduler},
};

/// Looks at each server once, when it has had its time.
pub fn note_refusals(machines: &mut PlannedMachines, state: &mut ClusterState, history: &mut History) {
    let snapshot = machines.snapshot;
    // Each server is judged by itself, not by what was held against others.
    state.scheduler.refusals = Rc::default();
    for id in machines.ids() {
        let machine = &machines[id];
        let own = machine.decision.notes.pods.iter().filter_map(|name| snapshot.pod_id(name));
        let waiting: Vec<_> =
            own.filter(|pod| snapshot.pods[*pod].pod.node().is_none() || state.displaced.contains(pod)).collect();
        if !waiting.is_empty() && (machine.node.is_none() || machine.is_new()) {
            continue;
        }
        if let (Some(node), Some(pool)) = (state.node_of[id], history.pools.get_mut(machine.pool_name())) {
            for &pod in &waiting {
                if let Some(refusal) = refusal(&state.scheduler, machine, node, pod) {
                    pool.add_refusal(refusal, machine.created(), evidence(machines, state, machine, node, pod));
                }
            }
        }
        machines[id].decision.notes.pods.clear();
    }
    state.scheduler.refusals = Rc::new(history.refusals());
}

/// `None` if the server is blameless: other pods got there first, it took a replica of this one, or a person closed it.
fn refusal(scheduler: &Scheduler, machine: &PlannedMachine, node_id: NodeId, pod: PodId) -> Option<Refusal> {
    let snapshot = machine.snapshot;
    let info = &scheduler.pods[pod];
    let node = &scheduler.nodes()[node_id];
    let closed_later = machine.has_been_ready() && node.schedulable != Schedulable::Now;
    let closed_by_hand = machine.node?.cordoned || machine.removal_reason() == Some(RemovalReason::Requested);
    if closed_later || closed_by_hand || !matches!(info.pod.binding, Binding::Unschedulable { .. }) {
        return None;
    }
    let failed = scheduler.admits(pod, &node.emptied(scheduler.pods)).err();
    // The model counts the room of a stopping pod as free before the scheduler does.
    let mut others = snapshot.pods_on(machine.node_name).map(|named| named.pod);
    let is_excused = others.any(|other| other.stops_by.is_some() || other.workload == info.pod.workload);
    let cause = match failed {
        None if is_excused || scheduler.check(pod, node_id).is_err() => return None,
        None => "the scheduler did not place it there, for a reason that Muster does not model".into(),
        // A machine that died says nothing about the next one, and is a matter for repair.
        Some(FailedFilter::Unschedulable) if !snapshot.has_shown_life(machine.node_name) => return None,
        Some(FailedFilter::Unschedulable) => "the node never became Ready".into(),
        Some(FailedFilter::Taint) => format!("the node has the taint {}", node.spec.untolerated(&info.pod.needs)?),
        Some(FailedFilter::Selector | FailedFilter::VolumeLocation) => {
            "the node lacks a label that Muster expected".into()
        }
        Some(_) => "the node has less room than Muster expected".into(),
    };
    let is_too_small = failed >= Some(FailedFilter::Resources);
    Some(Refusal {
        workload: info.pod.recurring_workload().into(),
        pod: info.name.into(),
        server_type: machine.purchase().filter(|_| is_too_small).map(|purchase| purchase.server_type.clone()),
        at: snapshot.stamp(),
        machines: vec![machine.name.into()],
        pauses: None,
        until: None,
        detail: format!("{} was bought for {}, but {cause}", machine.name, info.name),
    })
}

/// A server of the same pool and type that would do shows that the fault is not in what the pool buys.
fn evidence(
    machines: &PlannedMachines,
    state: &ClusterState,
    refuser: &PlannedMachine,
    node: NodeId,
    pod: PodId,
) -> Evidence {
    let scheduler = &state.scheduler;
    let nodes = scheduler.nodes();
    let would_admit = |node: NodeId| scheduler.admits(pod, &nodes[node].emptied(scheduler.pods)).is_ok();
    let workload = &scheduler.pods[pod].pod.workload;
    let has_a_replica =
        |node: NodeId| nodes[node].pods.iter().any(|&other| scheduler.pods[other].pod.workload == *workload);
    // Where the model sees no fault in this node, its word for another counts for nothing.
    let fault_is_visible = !would_admit(node);

    let mut others = state.nodes_of(machines, refuser.pool_name());
    others.retain(|&other| {
        other != node
            && nodes[other].schedulable == Schedulable::Now
            && nodes[other].spec.bought_as == nodes[node].spec.bought_as
    });
    if others.into_iter().any(|other| has_a_replica(other) || (fault_is_visible && would_admit(other))) {
        Evidence::OthersAreFine
    } else {
        Evidence::None
    }
}
