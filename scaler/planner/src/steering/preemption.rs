//! Keeps the holds of a drain from making the scheduler preempt.
//!
//! A new pod gets its toleration only once the scheduler has found no node for it. By then a pod of a high priority has
//! preempted others on a node that is not held. So such pods move while the others wait, and their nodes are open for
//! them, one at a time.

use std::collections::BTreeMap;

use foldhash::HashSet;
use jiff::Timestamp;
use muster_model::{Controller, NamedPod, Pod, Snapshot};
use muster_shared::{drain::CRITICAL_PRIORITY, keys, resources::Move};

use crate::machines::{MachineId, PlannedMachine, PlannedMachines};

#[derive(Default)]
pub struct Order<'a> {
    /// Whose turn it is. No pod moves but those that could preempt, and are planned for that place.
    pub turn: Option<Destination>,
    /// The pods that must not leave yet, as `namespace/name`.
    pub not_yet: HashSet<&'a str>,
}

/// In the order of their turns.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Destination {
    /// Any pod can land there, and take the room.
    NeverHeld,
    Held(MachineId),
}

/// The pods of one workload whose successors have been asked for.
struct Moved {
    count: usize,
    /// When the first of their drains began.
    since: Timestamp,
    last: Destination,
}

pub fn order<'a>(machines: &PlannedMachines<'a>, held: &HashSet<MachineId>) -> Order<'a> {
    let snapshot = machines.snapshot;
    let Some(lowest) = lowest_priority_at_risk(machines, held) else { return Order::default() };
    let mut order = Order::default();
    let mut all_to_move = Vec::new();
    let mut awaiting_turn = BTreeMap::<Destination, HashSet<&str>>::new();
    let mut moved = BTreeMap::<&str, Moved>::new();
    // The pods of a dead node are down already, and may never stop.
    for machine in machines.iter().filter(|machine| machine.is_leaving() && !machine.is_dead()) {
        let since = machine.phase.removal().map_or(snapshot.now, |removal| removal.since);
        for planned in &machine.decision.notes.moves {
            let node = machines.named(&planned.node).filter(|id| held.contains(id));
            let destination = node.map_or(Destination::NeverHeld, Destination::Held);
            let could_preempt = match snapshot.pods_of(&planned.workload).next() {
                Some(pod) => pod.priority > lowest,
                // A StatefulSet makes the successor only when the pod has gone. An open node was opened for it.
                None => planned.workload.contains("/StatefulSet/") && node.is_some_and(|id| is_open(&machines[id])),
            };
            let to_move = yet_to_move(machine, planned);
            all_to_move.extend(to_move.map(|named| named.name));
            match to_move {
                _ if !could_preempt => {}
                Some(named) if cannot_leave_yet(machine, named, since) => {
                    order.not_yet.insert(named.name);
                }
                Some(named) => {
                    awaiting_turn.entry(destination).or_default().insert(named.name);
                }
                None => {
                    let known = moved.entry(&planned.workload).or_insert(Moved { count: 0, since, last: destination });
                    known.count += 1;
                    known.since = known.since.min(since);
                    known.last = known.last.max(destination);
                }
            }
        }
    }
    let on_their_way = moved.iter().filter(|(workload, moved)| !have_landed(snapshot, workload, moved));
    order.turn = on_their_way.map(|(_, moved)| moved.last).max().or(awaiting_turn.keys().next().copied());
    if let Some(turn) = order.turn {
        let has_opened = match turn {
            Destination::NeverHeld => true,
            Destination::Held(id) => is_open(&machines[id]),
        };
        let may_move = awaiting_turn.remove(&turn).filter(|_| has_opened).unwrap_or_default();
        order.not_yet.extend(all_to_move.into_iter().filter(|name| !may_move.contains(name)));
    }
    order
}

/// Such a pod gets no turn, since the others would wait for it in vain.
fn cannot_leave_yet(machine: &PlannedMachine, named: NamedPod, drain_began: Timestamp) -> bool {
    let snapshot = machine.snapshot;
    let is_critical = |named: &NamedPod| named.pod.priority >= CRITICAL_PRIORITY;
    // A drain evicts critical pods only when the others have stopped, but for Longhorn's instance manager.
    let goes_first = |other: &NamedPod| {
        !is_critical(other) && other.pod.controller != Controller::NodeService && !other.pod.came_back(drain_began)
    };
    let goes_last = is_critical(&named) && snapshot.pods_to_drain(machine.node_name).iter().any(goes_first);
    let is_released_first = machine.removal_reason().is_some_and(|reason| reason.is_optional())
        && snapshot.can_start_successor_first(named.pod);
    goes_last || (!is_released_first && snapshot.budgets.allowed().evict(named).is_err())
}

/// Of the pods that the scheduler could preempt during these holds, and that would be missed. `None` without holds.
fn lowest_priority_at_risk(machines: &PlannedMachines, held: &HashSet<MachineId>) -> Option<i32> {
    if held.is_empty() {
        return None;
    }
    let closed = machines.ids().filter(|id| held.contains(id) || machines[*id].is_leaving());
    let closed: HashSet<_> = closed.map(|id| machines[id].node_name).collect();
    let is_at_risk = |pod: &&Pod| !pod.is_expendable() && pod.node().is_some_and(|node| !closed.contains(node));
    machines.snapshot.pods.iter().map(|named| named.pod).filter(is_at_risk).map(|pod| pod.priority).min()
}

/// The pod, unless it has been evicted or released.
fn yet_to_move<'a>(machine: &PlannedMachine<'a>, planned: &Move) -> Option<NamedPod<'a>> {
    let (name, pod) = machine.snapshot.cluster.pods.get_key_value(&planned.pod)?;
    (pod.node() == Some(machine.node_name) && pod.stops_by.is_none() && !pod.is_released)
        .then_some(NamedPod { name, pod })
}

fn have_landed(snapshot: &Snapshot, workload: &str, moved: &Moved) -> bool {
    let is_placed = |pod: &&Pod| pod.node().is_some() && pod.stops_by.is_none() && !pod.is_released;
    let placed: Vec<_> = snapshot.pods_of(workload).filter(is_placed).collect();
    let successors = placed.iter().filter(|pod| pod.created >= Some(moved.since)).count();
    // A pod may have gone for another reason, and have no successor.
    let is_complete = snapshot.cluster.replica_set(workload).is_some_and(|set| placed.len() >= set.replicas);
    successors >= moved.count || is_complete
}

fn is_open(machine: &PlannedMachine) -> bool {
    machine.node.is_some_and(|node| !node.has_taint(keys::HELD))
}
