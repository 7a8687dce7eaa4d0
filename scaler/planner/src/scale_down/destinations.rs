//! Where the pods of a machine that goes are to run. It is kept on that Machine, so later passes keep to it.

use foldhash::HashMap;
use muster_model::{Create, PodId, PodMove, Snapshot};
use muster_shared::resources::Move;

use super::{
    moves::{Hints, movers},
    repacking,
    simulation::{Candidate, Simulation},
};
use crate::{
    cluster_state::ClusterState,
    machines::{MachineId, PlannedMachine, PlannedMachines},
    offers::Offers,
    scale_up::NewServer,
};

/// For the pods of machines that have successors. First fit would not find a tight packing again.
pub fn hints<'a>(
    simulation: &mut Simulation<'a>,
    offers: &Offers<'a>,
    machines: &PlannedMachines,
    state: &ClusterState,
    candidates: &[Candidate<'a>],
) -> Hints {
    let mut hints = Hints::default();
    let mut unplanned = HashMap::<_, Vec<_>>::default();
    for candidate in candidates.iter().filter(|candidate| !candidate.successors.is_empty()) {
        let stored = &machines[candidate.machine].decision.notes.moves;
        for Move { pod, node, .. } in stored {
            hints.extend(machines.snapshot.pod_id(pod).zip(state.by_name.get(node.as_str()).copied()));
        }
        match candidate.successors[..] {
            _ if !stored.is_empty() => {}
            [only] => hints.extend(
                movers(&simulation.scheduler, candidate.node).filter_map(|pod| Some((pod, state.node_of[only]?))),
            ),
            _ => unplanned.entry(&candidate.successors).or_default().push(candidate),
        }
    }
    // Files need not hold the moves. The same pods are packed the same way as when their servers were chosen.
    for (successors, old) in unplanned {
        let mut free = successors.clone();
        for server in repacking::pack(simulation, &repacking::in_stock(offers), &offers.limits.unlimited(), &old) {
            let Some(place) = free.iter().position(|&id| was_bought_as(&machines[id], &server)) else { continue };
            let node = state.node_of[free.remove(place)];
            hints.extend(server.takes_over.iter().filter_map(|&pod| Some((pod, node?))));
        }
    }
    hints
}

fn was_bought_as(machine: &PlannedMachine, NewServer { offer, .. }: &NewServer) -> bool {
    machine.pool_name() == offer.pool_name
        && machine
            .purchase()
            .is_some_and(|it| it.server_type == offer.template.server_type && it.location == offer.template.location)
}

/// Brings the moves of each machine that is leaving or has successors up to date, and drops those of the others.
pub fn note(
    simulation: &Simulation,
    machines: &mut PlannedMachines,
    state: &ClusterState,
    has_successors: impl Fn(MachineId) -> bool,
) {
    let snapshot = machines.snapshot;
    let nodes = state.scheduler.nodes();
    for id in machines.ids() {
        let machine = &mut machines[id];
        if machine.is_stuck_draining || (!machine.is_leaving() && !has_successors(id)) {
            machine.decision.notes.moves.clear();
            continue;
        }
        for &pod in snapshot.pod_ids_on(machine.node_name) {
            // A server that is only being bought now gets its pods in the next pass.
            if let Some(node) = simulation.destinations.get(&pod).and_then(|&node| nodes.get(node)) {
                set_move(snapshot, machine, pod, &node.spec.name);
            }
        }
    }
}

/// Called once the servers that this pass buys have their names.
pub fn note_new_servers(machines: &mut PlannedMachines, servers: &[NewServer], creates: &[Create]) {
    let snapshot = machines.snapshot;
    for (server, create) in servers.iter().zip(creates) {
        for &pod in server.takes_over.iter().chain(&server.pods) {
            if let Some(id) = snapshot.pods[pod].pod.node().and_then(|node| machines.named(node)) {
                set_move(snapshot, &mut machines[id], pod, &create.name);
            }
        }
    }
}

fn set_move(snapshot: &Snapshot, machine: &mut PlannedMachine, pod: PodId, node: &str) {
    let named = snapshot.pods[pod];
    let moves = &mut machine.decision.notes.moves;
    match moves.iter_mut().find(|known| known.pod == named.name) {
        Some(known) => node.clone_into(&mut known.node),
        None => moves.push(Move { pod: named.name.into(), workload: (*named.pod.workload).clone(), node: node.into() }),
    }
}

/// Of the pods that are still on machines that are leaving.
pub fn list_moves(machines: &PlannedMachines) -> Vec<PodMove> {
    let pods = &machines.snapshot.cluster.pods;
    let mut all = Vec::new();
    for machine in machines.iter().filter(|machine| machine.is_leaving()) {
        for Move { pod, node, .. } in &machine.decision.notes.moves {
            if pods.get(pod).is_some_and(|pod| pod.node() == Some(machine.node_name) && pod.stops_by.is_none()) {
                all.push(PodMove { pod: pod.clone(), node: node.clone() });
            }
        }
    }
    all
}
