//! Completes a replacement whose successors do not hold all of the pods: one was sold out, or the pods have changed.

use muster_model::{CreateReason, KeepReason};
use muster_shared::values::Money;

use super::{
    moves::{Move, movers},
    repacking,
    simulation::{Candidate, Simulation},
};
use crate::{
    cluster_state::ClusterState,
    machines::{MachineId, PlannedMachine, PlannedMachines},
    offers::Offers,
    outdated,
    scale_up::{NewServer, Proposal, servers_for},
};

/// `replaced` are the machines whose successors are Ready. Those that no server helps are left in peace for a while.
pub fn propose<'o, 'a>(
    simulation: &mut Simulation<'a>,
    offers: &'o Offers<'a>,
    machines: &mut PlannedMachines<'a>,
    state: &ClusterState,
    replaced: &[Candidate<'a>],
    proposal: &mut Proposal<'o, 'a>,
) {
    let mut left: Vec<_> = replaced.iter().collect();
    left.retain(|candidate| machines[candidate.machine].keep_reason() == Some(KeepReason::PodsDoNotFit));
    // While pods are on their way, room may only seem to be lacking.
    let is_moving_pods = |it: &PlannedMachine| it.is_leaving() && !it.decision.notes.moves.is_empty();
    if left.is_empty() || machines.iter().any(is_moving_pods) {
        return;
    }
    let Simulation { scheduler, hints, targets, .. } = simulation;
    let mut moved = Move::out_of(scheduler, &repacking::nodes_of(&left));
    let homeless = moved.settle_what_fits(scheduler, hints, targets);
    let homeless_count = homeless.len();
    let servers = servers_for(&repacking::in_stock(offers), scheduler, &proposal.allowance, homeless);
    moved.undo(scheduler);

    let mut successors: Vec<_> = left.iter().flat_map(|candidate| candidate.successors.iter().copied()).collect();
    successors.sort_unstable();
    successors.dedup();
    // Where pods that need a server have taken them all, another is no waste. Otherwise the next would fail as they do.
    let is_in_use = |&id: &MachineId| state.node_of[id].is_some_and(|node| movers(scheduler, node).next().is_some());
    let all_are_in_use = successors.iter().all(is_in_use);
    // Successors that have no pods yet would go back too, if these machines stayed.
    let mut unused = successors;
    unused.retain(|&id| machines.snapshot.pods_to_drain(machines[id].node_name).is_empty());
    let new_cost: Money =
        unused.iter().map(|&id| machines[id].monthly_cost()).chain(servers.iter().map(|it| it.offer.price)).sum();
    let old_cost: Money = left.iter().map(|candidate| machines[candidate.machine].monthly_cost()).sum();
    let holds_all = servers.iter().map(|server| server.pods.len()).sum::<usize>() == homeless_count;
    let is_outdated = |it: &&Candidate| outdated::why_it_is_replaced(&machines[it.machine]).is_some();
    let is_worth_it = new_cost < old_cost || (all_are_in_use && left.iter().all(is_outdated));

    if servers.is_empty() || !holds_all || !is_worth_it {
        for candidate in left {
            machines[candidate.machine].abandon_removal("its successors do not hold all of its pods".into());
        }
        return;
    }
    let replaces: Vec<_> = left.iter().map(|candidate| machines[candidate.machine].name.to_owned()).collect();
    for NewServer { offer, pods, .. } in servers {
        let server = NewServer::new(offer, CreateReason::Replacement);
        proposal.add(NewServer { replaces: replaces.clone(), takes_over: pods, ..server });
    }
    for candidate in left {
        let detail = "its successors do not hold all of its pods, so it is drained once a further one is Ready";
        machines[candidate.machine].keep(KeepReason::AwaitingReplacement.because(detail));
    }
}
