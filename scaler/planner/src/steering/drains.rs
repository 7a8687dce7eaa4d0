//! The nodes that are held while pods are being moved.

use foldhash::HashSet;
use jiff::Timestamp;
use muster_model::{Binding, Controller, NamedPod, Phase, hold_taint};
use muster_shared::values::Period;

use super::preemption::{self, Destination, Order};
use crate::{
    cluster_state::ClusterState,
    machines::{MachineId, PlannedMachine, PlannedMachines},
    scale_up::Proposal,
    scheduling::NodeId,
};

/// From the last successor that a drain has brought about. It may be blocked for good.
const LONGEST_STANDSTILL: Period = Period::minutes(2);
/// For a pod that cannot be steered.
const LONGEST_WAIT: Period = Period::seconds(15);

#[derive(Default)]
pub struct Drains<'a> {
    /// When time alone ends the holds.
    pub end: Option<Timestamp>,
    /// Whether nodes are held for them, or would be if they did not have to be open for now.
    pub are_steered: bool,
    pub held: HashSet<MachineId>,
    /// The pods that must not leave yet.
    pub not_yet: HashSet<&'a str>,
}

impl<'a> Drains<'a> {
    pub fn find(machines: &PlannedMachines<'a>, state: &ClusterState, proposal: &Proposal) -> Self {
        let snapshot = machines.snapshot;
        let Some((began, mut end)) = span_of_holds(machines, proposal) else { return Self::default() };
        let mut held = held_for_drains(machines);
        let are_steered = !held.is_empty();
        let Order { turn, not_yet } = preemption::order(machines, &held);
        if turn.is_some() {
            // The pods that wait for these need time to leave as well.
            end = end.min(Period(snapshot.settings.drain_timeout.0 / 2).after(began));
            if snapshot.has_passed(end) {
                return Self::default();
            }
        }
        if let Some(Destination::Held(open)) = turn {
            held.remove(&open);
        }
        held.retain(|&id| !state.node_of[id].is_some_and(|node| needs_to_be_open(&machines[id], state, node)));
        Self { end: Some(end), are_steered, held, not_yet }
    }
}

/// A DaemonSet's rollout deletes its pod on a held node, cannot make the next, and goes on to the other nodes.
fn needs_to_be_open(machine: &PlannedMachine, state: &ClusterState, node: NodeId) -> bool {
    let on_node = machine.snapshot.pods_on(machine.node_name).map(|named| named.pod);
    let stopping = on_node.filter(|pod| pod.controller == Controller::Node && pod.stops_by.is_some());
    let taint = hold_taint(machine.name);
    stopping.chain(state.missing_daemons(node)).any(|daemon| !daemon.needs.tolerates(&taint))
}

/// When the oldest drain began, and when nodes are no longer held for drains. `None` if they are not held now.
fn span_of_holds(machines: &PlannedMachines, proposal: &Proposal) -> Option<(Timestamp, Timestamp)> {
    let snapshot = machines.snapshot;
    let (mut began, mut end) = (Timestamp::MAX, Timestamp::MIN);
    for machine in machines.iter().filter(|machine| machine.is_leaving() && !machine.phase.is_drained()) {
        let moves = &machine.decision.notes.moves;
        if moves.is_empty() {
            continue;
        }
        let since = machine.phase.removal().map_or(snapshot.now, |removal| removal.since);
        let last_progress =
            moves.iter().filter_map(|it| snapshot.last_created(&it.workload)).fold(since, Timestamp::max);
        let latest = snapshot.settings.drain_timeout.after(since);
        began = began.min(since);
        end = end.max(LONGEST_STANDSTILL.after(last_progress.min(latest)));
    }
    if snapshot.has_passed(end) {
        return None;
    }
    // A new pod that the plan has no node for cannot be steered, and the holds may be all that keeps it waiting.
    let planned: HashSet<_> = proposal.placements.placed.iter().map(|(pod, _)| *pod).collect();
    for &id in &snapshot.pod_index.without_node {
        let NamedPod { pod, .. } = snapshot.pods[id];
        if let Binding::Unschedulable { seen } = pod.binding
            && pod.created >= Some(began)
            && !planned.contains(&id)
        {
            end = end.min(LONGEST_WAIT.after(seen));
        }
    }
    Some((began, snapshot.next_of([end])?))
}

/// The nodes whose room is planned for pods that are being moved, and those that are to go next.
fn held_for_drains(machines: &PlannedMachines) -> HashSet<MachineId> {
    let mut held = HashSet::default();
    // The pods of a dead node take no turns, so a hold could make them preempt.
    for machine in machines.iter().filter(|machine| !machine.is_dead()) {
        held.extend(machine.decision.notes.moves.iter().filter_map(|it| machines.named(&it.node)));
    }
    // With one node to go to, no pod can take another's room.
    let has_choice = held.len() > 1;
    for (id, machine) in machines.iter().enumerate() {
        if machine.decision.notes.unneeded_since.is_some() || !machine.decision.notes.moves.is_empty() {
            held.insert(id);
        }
    }
    held.retain(|&id| has_choice && !machines[id].is_leaving() && machines[id].phase == Phase::Ready);
    held
}
