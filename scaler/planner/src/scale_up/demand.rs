//! Which pods want room, and which of them a server may be bought for now.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use muster_model::{Binding, Controller, Pod, PodId, Snapshot, Source, WaitReason, Why, bytes_text, cores_text};
use muster_shared::values::Period;

use super::{batching, nominations};
use crate::{
    cluster_state::ClusterState,
    machines::{PlannedMachine, PlannedMachines},
    scheduling::{NodeId, PodInfo},
};

/// Servers that are bought within this time of each other count as bought together.
const BOUGHT_TOGETHER: Period = Period::seconds(10);
/// A volume is made within a minute or so, but its pod may first have waited for a server.
pub const VOLUME_IS_LATE: Period = Period::minutes(15);

#[derive(Default)]
pub struct Demand {
    /// The pods to place, most important first.
    pub pods: Vec<PodId>,
    /// The server that each was bought for, or the node that it is being moved to.
    pub nominations: HashMap<PodId, NodeId>,
    /// Nodes that are on their way to being returned.
    pub unneeded: HashSet<NodeId>,
    /// Among `pods`: those that take room but buy none yet. The ones that the scheduler has yet to try have no reason.
    pub deferred: HashMap<PodId, Option<Why<WaitReason>>>,
    /// Not among `pods`: no server would help.
    pub beyond_help: BTreeMap<PodId, Why<WaitReason>>,
    pub expendable: Vec<PodId>,
}

impl Demand {
    pub fn new(machines: &PlannedMachines, state: &ClusterState) -> Self {
        let snapshot = machines.snapshot;
        let pods = state.scheduler.pods;
        let mut demand = Self::default();
        let mut without_place = snapshot.pod_index.without_node.clone();
        without_place.extend(&state.displaced);
        without_place.sort_unstable();
        for id in without_place {
            let pod = pods[id].pod;
            if state.nominated.contains_key(&id) || pod.stops_by.is_some() {
                continue;
            }
            if pod.controller == Controller::Node {
                demand.beyond_help.extend(why_daemon_waits(state, pod).map(|why| (id, why)));
            } else {
                demand.add(snapshot.source, id, &pods[id]);
            }
        }
        for &id in state.nominated.keys() {
            demand.beyond_help.extend(why_volume_is_late(snapshot, &pods[id]).map(|why| (id, why)));
        }
        pods.rank(&mut demand.pods);
        demand.nominations = nominations::of_moves(machines, state, &demand.pods);
        for (pod, why) in batching::held_back(machines, &demand.pods) {
            demand.deferred.insert(pod, Some(why));
        }
        for (machine, node) in machines.iter().zip(&state.node_of) {
            let Some(node) = node.filter(|_| machine.is_staying()) else { continue };
            let notes = &machine.decision.notes;
            if notes.unneeded_since.is_some() {
                demand.unneeded.insert(node);
            }
            for pod in notes.pods.iter().filter_map(|name| snapshot.pod_id(name)) {
                demand.nominations.insert(pod, node);
                if let Some(why) = awaits_server(machines, state, machine, node, pod) {
                    demand.deferred.insert(pod, Some(why));
                }
            }
        }
        demand
    }

    pub fn may_buy_for(&self, pod: PodId) -> bool {
        !self.deferred.contains_key(&pod)
    }

    fn add(&mut self, source: Source, id: PodId, info: &PodInfo) {
        if let Some(why) = why_no_server_helps(info) {
            self.beyond_help.insert(id, why);
            return;
        }
        if info.pod.is_expendable() {
            self.expendable.push(id);
            return;
        }
        self.pods.push(id);
        let is_up_to_the_scheduler = match info.pod.binding {
            Binding::Untried => source != Source::Files,
            Binding::Nominated(_) => true,
            _ => false,
        };
        if is_up_to_the_scheduler {
            self.deferred.insert(id, None);
        }
    }
}

/// The scheduler's choice stands for as long as the provisioner tries, and keeps that node.
fn why_volume_is_late(snapshot: &Snapshot, info: &PodInfo) -> Option<Why<WaitReason>> {
    let node = info.storage.selected_node?;
    snapshot.has_passed(VOLUME_IS_LATE.after(info.pod.created?)).then(|| {
        WaitReason::VolumeNotReady.because(format!(
            "its volume has yet to be made on {node}, which is kept for it: see `kubectl describe pvc`"
        ))
    })
}

fn why_no_server_helps(info: &PodInfo) -> Option<Why<WaitReason>> {
    if let Binding::Gated(gate) = &info.pod.binding {
        return Some(WaitReason::Gated.because(format!("it has the scheduling gate {gate}")));
    }
    if let Some(what) = &info.pod.needs.unmodelled {
        return Some(WaitReason::NotModelled.because(format!("it uses {what}, so Muster cannot tell what it needs")));
    }
    info.storage.problem.clone()
}

/// A DaemonSet's pod is for one node, so no other server can help it.
fn why_daemon_waits(state: &ClusterState, pod: &Pod) -> Option<Why<WaitReason>> {
    if !matches!(pod.binding, Binding::Unschedulable { .. }) {
        return None;
    }
    let own = state.scheduler.nodes().iter().find(|node| node.spec.is_selected_by(&pod.needs))?;
    let node = &own.spec.name;
    let (cpu, memory) = (cores_text(pod.needs.requests.cpu), bytes_text(pod.needs.requests.memory));
    // Where the model knows its DaemonSet, it has set the pod's room aside already.
    let pods = state.scheduler.pods;
    let mut free = own.free.clone();
    if own.pods.iter().any(|id| pods.daemons().contains(id) && pods[*id].pod.workload == pod.workload) {
        free.add(&pod.needs.requests);
    }
    if pod.needs.requests.fits_in(&free) {
        let detail = format!("it can run only on {node}, and seems to fit there; see the scheduler's events");
        return Some(WaitReason::FitsNode.because(detail));
    }
    Some(WaitReason::NodeFull.because(format!(
        "it can run only on {node}, which lacks room for {cpu} and {memory}: give its DaemonSet a priorityClassName above that of other pods, and they move to make room"
    )))
}

/// A second server is bought for a pod only once other pods have taken the first, and its batch has no more to offer.
fn awaits_server(
    machines: &PlannedMachines,
    state: &ClusterState,
    machine: &PlannedMachine,
    node: NodeId,
    pod: PodId,
) -> Option<Why<WaitReason>> {
    let scheduler = &state.scheduler;
    let batch_ends = BOUGHT_TOGETHER.after(machine.created());
    let is_coming = |other: &&PlannedMachine| {
        !other.has_been_ready() && other.is_staying() && other.created() <= batch_ends && other.is_new()
    };
    let is_crowded_out = || scheduler.admits(pod, &scheduler.nodes()[node].emptied(scheduler.pods)).is_ok();
    let awaited = match machines.in_pool(machine.pool_name()).find(is_coming) {
        Some(coming) => coming.name,
        None if machine.is_new() && !is_crowded_out() => machine.name,
        None => return None,
    };
    Some(WaitReason::AwaitingServers.because(format!("a server was bought for it, and {awaited} has yet to settle")))
}
