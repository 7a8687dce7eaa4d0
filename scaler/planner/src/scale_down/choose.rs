//! Gives every machine that is not leaving a reason to stay, or a reason to go.

use std::cmp::Reverse;

use foldhash::HashMap;
use muster_model::{KeepReason, Why, clock, counted};
use muster_shared::resources::RemovalReason;

use super::{
    moves,
    over_limit::{excess, remove_useless},
    reasons_to_stay::{note_maintenance, reason_to_stay},
    replacement,
    simulation::{Candidate, Simulation},
    successors,
    timing::{self, Change},
};
use crate::{
    cluster_state::ClusterState,
    machines::{MachineId, PlannedMachine, PlannedMachines},
    offers::Offers,
    outdated,
    scale_up::Proposal,
};

pub fn choose<'o, 'a>(
    offers: &'o Offers<'a>,
    machines: &mut PlannedMachines<'a>,
    state: &ClusterState<'a>,
    proposal: &mut Proposal<'o, 'a>,
) {
    let successors = successors::review(machines);
    let mut candidates = candidates(machines, state, &successors);
    candidates.sort_by_cached_key(|candidate| {
        let machine = &machines[candidate.machine];
        // Those that have waited longest go first, so that the choice does not flit between equals.
        let unneeded_since = machine.spec().unneeded_since.as_ref();
        let waiting = (unneeded_since.is_none(), unneeded_since);
        let load = moves::load(&proposal.scheduler, candidate.node);
        (candidate.successor.is_none(), !candidate.pods.is_empty(), waiting, load, Reverse(machine.monthly_cost()))
    });

    let mut simulation = Simulation::new(machines, state, proposal, &successors, &candidates);
    let useless = remove_useless(&mut simulation, offers, machines);
    candidates.retain(|candidate| !useless.contains(&candidate.machine));
    for candidate in &candidates {
        decide(&mut simulation, offers, machines, candidate);
    }
    candidates.retain(|candidate| {
        let reason = machines[candidate.machine].keep_reason();
        matches!(reason, Some(KeepReason::PodsDoNotFit | KeepReason::PoolAtMin | KeepReason::Spare))
    });
    replacement::propose(&mut simulation, offers, machines, candidates, proposal);
}

/// Gives the others their reason to stay.
fn candidates<'a>(
    machines: &mut PlannedMachines<'a>,
    state: &ClusterState,
    successors: &HashMap<MachineId, MachineId>,
) -> Vec<Candidate<'a>> {
    let snapshot = machines.snapshot;
    let mut candidates = Vec::new();
    for id in machines.ids() {
        let successor = successors.get(&id).copied();
        let awaited = successor.map(|id| &machines[id]).filter(|it| !it.has_been_ready()).map(|it| it.name);
        let machine = &mut machines[id];
        if machine.is_leaving() || machine.is_withdrawn() {
            continue;
        }
        note_maintenance(machine);
        // A timer runs on only if this pass finds its cause again.
        if snapshot.cloud.stale.is_none() {
            machine.decision.notes.unneeded_since = None;
            machine.decision.notes.replaceable_since = None;
        }
        if machine.decision.keep.is_none() {
            machine.decision.keep = reason_to_stay(machine, awaited);
        }
        if let (None, Some(node), Some(pool)) = (&machine.decision.keep, state.node_of[id], machine.pool) {
            candidates.push(Candidate {
                machine: id,
                node,
                pool,
                pods: snapshot.pods_to_drain(machine.name),
                successor,
            });
        }
    }
    candidates
}

fn decide<'a>(
    simulation: &mut Simulation<'a>,
    offers: &Offers,
    machines: &mut PlannedMachines,
    candidate: &Candidate<'a>,
) {
    let pool = machines[candidate.machine].pool_name();
    let excess = simulation.pools.get(pool).and_then(|size| excess(offers, machines, pool, size.staying));
    let successor = candidate.successor.map(|id| machines[id].name);
    let machine = &mut machines[candidate.machine];
    if let Err(why) = simulation.remove(machine, candidate, excess.is_some()) {
        return machine.keep(why);
    }
    let why = match (excess, successor) {
        (Some(detail), _) => Why::new(RemovalReason::OverLimit, detail),
        (None, Some(name)) => match outdated::why(machine) {
            Some(cause) => Why::new(RemovalReason::Outdated, format!("{cause}, and {name} takes its place")),
            None => Why::new(RemovalReason::Replaced, format!("{name} takes its place")),
        },
        (None, None) => match unneeded(machine, candidate) {
            Ok(why) => why,
            Err(wait) => return machine.keep(wait),
        },
    };
    simulation.begin_removal(machine, why);
}

/// Runs its timer, and says why it goes or why it does not go yet.
fn unneeded(machine: &mut PlannedMachine, candidate: &Candidate) -> Result<Why<RemovalReason>, Why<KeepReason>> {
    let since = machine.spec().unneeded_since.clone().unwrap_or_else(|| machine.snapshot.stamp());
    machine.decision.notes.unneeded_since = Some(since.clone());
    if let Some(wait) = timing::wait(candidate.pool, machine, since.0, Change::Removal) {
        return Err(wait);
    }
    Ok(match candidate.pods.len() {
        0 => Why::new(RemovalReason::Idle, format!("it has been unneeded since {}", clock(since.0))),
        pods => Why::new(RemovalReason::Underused, format!("there is room elsewhere for its {}", counted(pods, "pod"))),
    })
}
