//! Which nodes are held, and which waiting pods get their tolerations.

use foldhash::HashMap;
use jiff::Timestamp;
use muster_model::{Binding, Controller, Hold, NamedPod, Phase, Steering, hold_taint};
use muster_shared::{drain::CordonCause, keys, values::Period};

use super::drains::Drains;
use crate::{
    cluster_state::ClusterState,
    machines::{PlannedMachine, PlannedMachines},
    scale_up::Proposal,
    scheduling::NodeId,
};

/// From when a new node takes pods. The scheduler tries a pod that has often failed only every ten seconds.
const LONGEST_HOLD: Period = Period::seconds(15);
/// From when it joined. What would lift its startup taint may be a DaemonSet that the hold keeps away.
const LONGEST_START: Period = Period::seconds(60);
const FOR_DAEMON_SETS: Period = Period::seconds(5);
/// A toleration cannot be taken off a pod again.
const MOST_TOLERATIONS: usize = 16;
/// The most that a Machine's schema allows.
const MOST_STARTUP_TAINTS: usize = 32;

/// Returns when time alone could next end a hold.
pub fn decide(machines: &mut PlannedMachines, state: &ClusterState, proposal: &Proposal) -> Option<Timestamp> {
    let snapshot = machines.snapshot;
    if !snapshot.can_steer() {
        return None;
    }
    let mut planned = HashMap::<NodeId, Vec<NamedPod>>::default();
    for &(pod, node) in proposal.placements.placed.iter().filter(|(pod, _)| is_waiting(snapshot.pods[*pod])) {
        planned.entry(node).or_default().push(snapshot.pods[pod]);
    }
    let waiting = snapshot.pods_without_node().filter(|&named| is_waiting(named)).count();
    let drains = Drains::find(machines, state, proposal);

    for id in machines.ids() {
        let machine = &machines[id];
        let Some(node) = state.node_of[id] else { continue };
        let own = planned.remove(&node).unwrap_or_default();
        let others_wait = waiting > own.len();
        let hold = if machine.is_leaving() || machine.verification().is_some() {
            Hold::None
        } else if drains.held.contains(&id) {
            Hold::Taint
        } else if machine.has_joined() {
            after_joining(machine, state, node, !own.is_empty(), others_wait)
        } else if !own.is_empty() && others_wait && can_register_held(machine) {
            Hold::FromTheStart
        } else {
            Hold::None
        };
        // Without an agent there is only a moment to hold its Node in, so its pods are patched while it boots.
        let will_be_caught = !machine.has_agent() && machine.phase == Phase::Joining && others_wait;
        let will_be_held = !machine.has_joined() && (registers_held(machine) || will_be_caught);
        let mut pods = Vec::new();
        if will_be_held || matches!(hold, Hold::Taint | Hold::FromTheStart) {
            pods.extend(own.iter().filter(|&&pod| needs_toleration(pod, machine.name)).map(|pod| pod.name.to_owned()));
        }
        let scaler_evicts = drains.are_steered && !machine.decision.notes.moves.is_empty();
        let moving = machine.decision.notes.moves.iter().map(|planned| &planned.pod);
        let not_yet = moving.filter(|pod| drains.not_yet.contains(pod.as_str())).cloned().collect();
        machines[id].decision.steering = Steering { hold, pods, scaler_evicts, not_yet };
    }
    let held = machines.iter().filter(|machine| machine.decision.steering.hold != Hold::None);
    let ends = held.filter_map(hold_ends).flat_map(|end| [end, FOR_DAEMON_SETS.after(end)]);
    snapshot.next_of(ends.chain(drains.end))
}

fn is_waiting(NamedPod { pod, .. }: NamedPod) -> bool {
    let is_for_the_scheduler = matches!(pod.binding, Binding::Unschedulable { .. } | Binding::Untried);
    is_for_the_scheduler && pod.controller != Controller::Node && pod.stops_by.is_none()
}

fn needs_toleration(NamedPod { pod, .. }: NamedPod, node: &str) -> bool {
    // One that the scheduler has yet to try will most often land without.
    matches!(pod.binding, Binding::Unschedulable { .. })
        && !pod.steered_to.iter().any(|own| own == node)
        && pod.steered_to.len() < MOST_TOLERATIONS
        && !pod.needs.tolerates(&hold_taint(node))
}

fn registers_held(machine: &PlannedMachine) -> bool {
    machine.spec().node.startup_taints.iter().any(|taint| taint.key == keys::HELD)
}

fn can_register_held(machine: &PlannedMachine) -> bool {
    let has_room = machine.spec().node.startup_taints.len() < MOST_STARTUP_TAINTS;
    machine.is_bought() && machine.has_agent() && !registers_held(machine) && has_room
}

fn hold_ends(machine: &PlannedMachine) -> Option<Timestamp> {
    match machine.progress.ready_at {
        Some(ready_at) => Some(LONGEST_HOLD.after(ready_at)),
        None => Some(LONGEST_START.after(machine.progress.joined_at?)),
    }
}

fn after_joining(
    machine: &PlannedMachine,
    state: &ClusterState,
    id: NodeId,
    has_pods_to_come: bool,
    others_wait: bool,
) -> Hold {
    let snapshot = machine.snapshot;
    let Some((node, end)) = machine.node.zip(hold_ends(machine)) else { return Hold::None };
    let taint = hold_taint(machine.name);
    // Without an agent, only its owner's template can make it register with that key, and not with its own value.
    let takes_no_pods_yet = !machine.has_been_ready() || node.has_taint(keys::HELD);
    let can_be_held = node.taints.contains(&taint) || (!machine.has_agent() && takes_no_pods_yet && others_wait);
    if can_be_held && has_pods_to_come && !snapshot.has_passed(end) {
        return Hold::Taint;
    }
    // A DaemonSet that does not tolerate the hold makes its pod only now, and the pods that wait would be quicker.
    let was_held = node.has_taint(keys::HELD) || node.is_cordoned_for(CordonCause::DaemonSets);
    let awaits_daemon = state.missing_daemons(id).any(|daemon| !daemon.needs.tolerates(&taint));
    if was_held && awaits_daemon && others_wait && !snapshot.has_lasted(FOR_DAEMON_SETS, end) {
        return Hold::Cordon;
    }
    Hold::None
}
