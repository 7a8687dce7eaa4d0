//! Finds one new server for the pods of an outdated machine, whatever it costs.

use std::collections::BTreeMap;

use muster_model::{CreateReason, KeepReason};

use super::{
    repacking,
    simulation::{Candidate, Simulation},
};
use crate::{
    machines::PlannedMachines,
    offers::Offers,
    outdated,
    scale_up::{NewServer, Proposal},
};

/// `needed` are the machines whose pods may move, but have nowhere to go. Returns the pools in which it began one.
pub fn propose<'o, 'a>(
    simulation: &mut Simulation<'a>,
    offers: &'o Offers<'a>,
    machines: &mut PlannedMachines<'a>,
    needed: &[&Candidate<'a>],
    proposal: &mut Proposal<'o, 'a>,
) -> Vec<&'a str> {
    let mut pools = Vec::new();
    let mut under_way = BTreeMap::<_, usize>::new();
    for machine in machines.iter().filter(|machine| !machine.decision.notes.replaces.is_empty()) {
        *under_way.entry(machine.pool_name()).or_default() += 1;
    }
    for &old in needed.iter().filter(|candidate| candidate.pool.spec.replace_outdated != Some(false)) {
        let machine = &mut machines[old.machine];
        let Some(cause) = outdated::why(machine) else { continue };
        let name = machine.pool_name();
        let (Some(pool), Some(size)) = (offers.by_pool.get(name), simulation.pools.get(name)) else { continue };
        let under_way = under_way.entry(name).or_default();
        if *under_way >= size.may_drain {
            continue;
        }

        let mut choices: Vec<_> = pool.offers.iter().filter(|offer| offer.obstacle.is_none()).collect();
        choices.sort_by_key(|offer| (!offer.is_within(&proposal.allowance), !offer.seems_in_stock));
        let mut servers = choices.into_iter().map(|offer| [NewServer::new(offer, CreateReason::Replacement)]);
        let Some([server]) = servers.find(|server| repacking::holds(simulation, server, &[old], false)) else {
            continue;
        };
        if let Some(limit) = offers.limits.binding(server.offer, &proposal.allowance) {
            machine.keep(KeepReason::NoRoomForReplacement.because(format!("{cause}, but {}", limit.detail)));
            continue;
        }
        proposal.add(NewServer { replaces: vec![machine.name.into()], ..server });
        machine.keep(
            KeepReason::AwaitingReplacement.because(format!("{cause}; it is drained once its successor is Ready")),
        );
        *under_way += 1;
        pools.push(name);
    }
    pools
}
