//! Gives every machine that is not leaving a reason to stay, or a reason to go.

use foldhash::HashSet;
use muster_model::{KeepReason, Saving, Why, clock, counted};
use muster_shared::resources::RemovalReason;

use super::{
    consolidation, destinations, missing_successors, order,
    over_limit::{excess, put_affordable_last, remove_useless},
    reasons_to_stay::{note_maintenance, reason_to_stay},
    replacement,
    simulation::{Candidate, Simulation},
    successors::{self, Successors},
    timing::{self, Change},
};
use crate::{
    cluster_state::ClusterState,
    machines::{PlannedMachine, PlannedMachines},
    offers::Offers,
    outdated,
    scale_up::Proposal,
};

/// Returns a saving that has to wait.
pub fn choose<'o, 'a>(
    offers: &'o Offers<'a>,
    machines: &mut PlannedMachines<'a>,
    state: &ClusterState<'a>,
    proposal: &mut Proposal<'o, 'a>,
) -> Option<Saving> {
    let successors = successors::review(machines);
    let mut candidates = candidates(machines, state, &successors);
    candidates.sort_by_cached_key(|candidate| order::key(offers, &machines[candidate.machine], candidate, proposal));

    let mut simulation = Simulation::new(machines, state, proposal, &successors, &candidates);
    let mut before = None;
    if consolidation::is_search_due(machines.snapshot, proposal) {
        before = Some(simulation.clone());
    }
    let mut in_transition = consolidation::pools_in_transition(machines);
    let useless = remove_useless(&mut simulation, offers, machines);
    candidates.retain(|candidate| !useless.contains(&candidate.machine));
    put_affordable_last(&simulation, offers, machines, &mut candidates);
    simulation.hints = destinations::hints(&mut simulation, offers, machines, state, &candidates);
    let (replaced, others) = candidates.split_at(candidates.partition_point(|it| !it.successors.is_empty()));
    replaced.iter().for_each(|candidate| decide(&mut simulation, offers, machines, candidate));
    missing_successors::propose(&mut simulation, offers, machines, state, replaced, proposal);
    // The room of a successor is for the machines that it replaces, also while they wait their turn.
    simulation.close_to_moves(successors.values().flatten().filter_map(|&id| state.node_of[id]).collect());
    others.iter().for_each(|candidate| decide(&mut simulation, offers, machines, candidate));
    destinations::note(&simulation, machines, state, |id| successors.contains_key(&id));

    candidates.retain(|candidate| candidate.successors.is_empty());
    let needed: Vec<_> = candidates.iter().filter(|candidate| machines[candidate.machine].is_only_needed()).collect();
    in_transition.extend(replacement::propose(&simulation, offers, machines, state, &successors, &needed, proposal));

    candidates.retain(|candidate| !in_transition.contains(machines[candidate.machine].pool_name()));
    let replaceable = consolidation::replaceable(&simulation, machines, &candidates);
    match &mut before {
        Some(before) => {
            close_what_goes_anyway(before, &simulation, machines, state, &replaceable.underused);
            consolidation::propose([before, &mut simulation], offers, machines, &replaceable, proposal)
        }
        None => consolidation::repeat_last(machines, &replaceable),
    }
}

/// A step that takes the underused machines along must not count on the others that go for `min` or `spare`.
fn close_what_goes_anyway(
    before: &mut Simulation,
    after: &Simulation,
    machines: &PlannedMachines,
    state: &ClusterState,
    underused: &[&Candidate],
) {
    let underused: HashSet<_> = underused.iter().map(|candidate| candidate.machine).collect();
    for id in machines.ids().filter(|id| !underused.contains(id)) {
        let Some(node) = state.node_of[id] else { continue };
        if before.scheduler.nodes()[node].schedulable != after.scheduler.nodes()[node].schedulable {
            before.scheduler.close(node);
            before.count_out(&machines[id], false);
        }
    }
}

/// Gives the others their reason to stay.
fn candidates<'a>(
    machines: &mut PlannedMachines<'a>,
    state: &ClusterState,
    successors: &Successors,
) -> Vec<Candidate<'a>> {
    let snapshot = machines.snapshot;
    let mut candidates = Vec::new();
    for id in machines.ids() {
        let own = successors.get(&id).cloned().unwrap_or_default();
        let awaited = own.iter().find(|&&id| !successors::is_ready(machines, state, id)).map(|&id| machines[id].name);
        let machine = &mut machines[id];
        if machine.is_leaving() || machine.is_withdrawn() {
            continue;
        }
        note_maintenance(machine);
        // A timer runs on only if this pass finds its cause again.
        if machine.provider().stale.is_none() {
            machine.decision.notes.unneeded_since = None;
            machine.decision.notes.replaceable_since = None;
        }
        if machine.decision.keep.is_none() {
            machine.decision.keep = reason_to_stay(machine, awaited);
        }
        // When one goes that has failed its checks is decided later.
        if let (None, Some(node), Some(pool)) = (&machine.decision.keep, state.node_of[id], machine.pool)
            && !machine.has_failed_checks()
        {
            candidates.push(Candidate {
                machine: id,
                node,
                pool,
                pods: snapshot.pods_to_drain(machine.node_name),
                successors: own,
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
    let successor = match candidate.successors[..] {
        [] => None,
        [only] => Some(format!("{} takes", machines[only].name)),
        [first, ref others @ ..] => {
            Some(format!("{} and {} take", machines[first].name, counted(others.len(), "other")))
        }
    };
    let machine = &mut machines[candidate.machine];
    if let Err(why) = simulation.remove(machine, candidate, excess.is_some()) {
        return machine.keep(why);
    }
    let why = match (excess, successor) {
        (Some(detail), _) => {
            // Its timer has put it first. Without that, it would trade places with the next while it waits its turn.
            machine.decision.notes.unneeded_since = machine.spec().unneeded_since.clone();
            Why::new(RemovalReason::OverLimit, detail)
        }
        (None, Some(takes)) => match outdated::why(machine) {
            Some(why) => Why::new(why.reason, format!("{}, and {takes} its place", why.detail)),
            None => Why::new(RemovalReason::Replaced, format!("{takes} its place")),
        },
        (None, None) => match unneeded(machine, candidate) {
            Ok(why) => why,
            Err(wait) => return machine.keep(wait),
        },
    };
    simulation.begin_removal(machine, &candidate.pods, why);
}

/// Runs its timer, and says why it goes or why it does not go yet.
fn unneeded(machine: &mut PlannedMachine, candidate: &Candidate) -> Result<Why<RemovalReason>, Why<KeepReason>> {
    let since = machine.spec().unneeded_since.clone().unwrap_or_else(|| machine.snapshot.stamp());
    machine.decision.notes.unneeded_since = Some(since.clone());
    if let Some(wait) = timing::wait(candidate.pool, machine, since.0, Change::Removal) {
        let closed = timing::outside_window(machine, &candidate.pods);
        return Err(match closed.filter(|closed| closed.until.is_none_or(|opens| Some(opens) > wait.until)) {
            Some(closed) => Why { detail: format!("it is unneeded, but {}", closed.detail), ..closed },
            None => wait,
        });
    }
    let unneeded = format!("it has been unneeded since {}", clock(since.0));
    Ok(match candidate.pods.iter().filter(|named| named.pod.would_be_missed()).count() {
        0 if candidate.pods.is_empty() => Why::new(RemovalReason::Idle, unneeded),
        0 => Why::new(RemovalReason::Underused, format!("{unneeded}, and none of its pods needs room elsewhere")),
        pods => Why::new(RemovalReason::Underused, format!("there is room elsewhere for its {}", counted(pods, "pod"))),
    })
}
