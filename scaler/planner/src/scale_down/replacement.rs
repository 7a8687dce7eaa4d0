//! Finds one new server for the pods of an outdated machine, or a cheaper one for those of a few machines.
//!
//! Every replacement brings a machine up to date or lowers the bill by a margin, so no series of them can
//! return to where it began.

use std::{collections::BTreeMap, slice};

use muster_model::{CreateReason, KeepReason, Resources, Why};
use muster_shared::values::Money;

use super::{
    moves::{self, Move},
    simulation::{Candidate, Simulation},
    successors::MOST_REPLACED,
    timing::{self, Change},
};
use crate::{
    machines::{PlannedMachine, PlannedMachines},
    offers::{Offers, PoolOffer, PoolOffers},
    outdated,
    scale_up::{NewServer, Proposal},
    scheduling::Schedulable,
};

/// A smaller saving is not worth restarting pods for.
const LEAST_SAVING_PERCENT: u64 = 15;
const LEAST_SAVING: Money = Money::cents(100);

/// One server that would take the place of several.
struct Cheaper<'c, 'o, 'a> {
    old: &'c [Candidate<'a>],
    offer: &'o PoolOffer<'a>,
    saving: Money,
}

/// `needed` are the machines whose pods may move, but have nowhere to go.
pub fn propose<'o, 'a>(
    simulation: &mut Simulation<'a>,
    offers: &'o Offers<'a>,
    machines: &mut PlannedMachines<'a>,
    needed: Vec<Candidate<'a>>,
    proposal: &mut Proposal<'o, 'a>,
) {
    let mut by_pool = BTreeMap::<_, Vec<_>>::new();
    for candidate in needed.into_iter().filter(|candidate| candidate.successor.is_none()) {
        by_pool.entry(machines[candidate.machine].pool_name()).or_default().push(candidate);
    }
    for (name, mut candidates) in by_pool {
        let (Some(pool), Some(size)) = (offers.by_pool.get(name), simulation.pools.get(name)) else { continue };
        let most = size.may_drain;
        let mut under_way = machines.in_pool(name).filter(|it| !it.decision.notes.replaces.is_empty()).count();
        if pool.pool.spec.replace_outdated != Some(false) {
            for candidate in &candidates {
                let machine = &mut machines[candidate.machine];
                if under_way < most && replace_outdated(simulation, offers, pool, candidate, machine, proposal) {
                    under_way += 1;
                }
            }
        }
        if most == 0 || under_way > 0 {
            continue;
        }
        candidates.sort_by_key(|candidate| {
            let is_new_to_it = machines[candidate.machine].spec().replaceable_since.is_none();
            (is_new_to_it, moves::load(&simulation.scheduler, candidate.node))
        });
        if let Some(cheaper) = greatest_saving(simulation, pool, machines, &candidates) {
            replace_with_cheaper(offers, machines, cheaper, proposal);
        }
    }
}

fn greatest_saving<'c, 'o, 'a>(
    simulation: &mut Simulation<'a>,
    pool: &'o PoolOffers<'a>,
    machines: &PlannedMachines,
    candidates: &'c [Candidate<'a>],
) -> Option<Cheaper<'c, 'o, 'a>> {
    let above_min = simulation.pools.get(pool.name)?.staying.machines.saturating_sub(pool.pool.spec.min.get());
    let most = MOST_REPLACED.min(candidates.len()).min(above_min + 1);
    let each_alone = candidates.chunks(1);
    let first_few = (2..=most).map(|count| &candidates[..count]);

    let mut best: Option<Cheaper> = None;
    for old in each_alone.chain(first_few) {
        let cost: Money = old.iter().map(|candidate| machines[candidate.machine].monthly_cost()).sum();
        let mut requests = Resources::default();
        for pod in old.iter().flat_map(|candidate| moves::movers(&simulation.scheduler, candidate.node)) {
            requests.add(&simulation.scheduler.pods[pod].pod.needs.requests);
        }
        for offer in pool.offers.iter().filter(|offer| offer.obstacle.is_none() && offer.seems_in_stock) {
            let saving = cost.saturating_sub(offer.price);
            let is_worth_it = saving >= LEAST_SAVING.max(cost.percent(LEAST_SAVING_PERCENT));
            if !is_worth_it || best.as_ref().is_some_and(|best| saving <= best.saving) {
                break;
            }
            if requests.fits_in(&offer.node().free) && holds(simulation, offer, old) {
                best = Some(Cheaper { old, offer, saving });
                break;
            }
        }
    }
    best
}

/// Whether the offer alone would take these machines' pods, and suit them no less.
fn holds<'a>(simulation: &mut Simulation<'a>, offer: &PoolOffer<'a>, old: &[Candidate]) -> bool {
    let scheduler = &mut simulation.scheduler;
    for candidate in old {
        let present = &scheduler.nodes()[candidate.node].spec;
        let mut needs = moves::movers(scheduler, candidate.node).map(|pod| &scheduler.pods[pod].pod.needs);
        if needs.any(|needs| offer.node().spec.score(needs) < present.score(needs)) {
            return false;
        }
    }
    let new = scheduler.push(offer.node().clone());
    scheduler.set_schedulable(new, Schedulable::Now);
    let mut target = scheduler.index([new]);
    let old_nodes: Vec<_> = old.iter().map(|candidate| candidate.node).collect();
    let mut moved = Move::out_of(scheduler, &old_nodes);
    let holds = simulation.spare_at_risk(&moved, offer.pool_name, Some(new)).is_none()
        && moved.settle(&mut simulation.scheduler, &mut target).is_none();
    moved.undo(&mut simulation.scheduler);
    simulation.scheduler.pop();
    holds
}

/// Orders a successor for an outdated machine, whatever it costs. Says whether the machine now has one.
fn replace_outdated<'o, 'a>(
    simulation: &mut Simulation<'a>,
    offers: &Offers,
    pool: &'o PoolOffers<'a>,
    old: &Candidate,
    machine: &mut PlannedMachine,
    proposal: &mut Proposal<'o, 'a>,
) -> bool {
    let Some(cause) = outdated::why(machine) else { return false };
    let mut choices: Vec<_> = pool.offers.iter().filter(|offer| offer.obstacle.is_none()).collect();
    choices.sort_by_key(|offer| (!offer.is_within(&proposal.allowance), !offer.seems_in_stock));
    let Some(offer) = choices.into_iter().find(|offer| holds(simulation, offer, slice::from_ref(old))) else {
        return false;
    };
    if let Some(limit) = offers.limits.binding(offer, &proposal.allowance) {
        machine.keep(KeepReason::NoRoomForReplacement.because(format!("{cause}, but {}", limit.detail)));
        return false;
    }
    proposal.add(NewServer { replaces: vec![machine.name.into()], ..NewServer::new(offer, CreateReason::Replacement) });
    machine
        .keep(KeepReason::AwaitingReplacement.because(format!("{cause}; it is drained once its successor is Ready")));
    true
}

fn replace_with_cheaper<'o, 'a>(
    offers: &Offers,
    machines: &mut PlannedMachines,
    Cheaper { old, offer, saving }: Cheaper<'_, 'o, 'a>,
    proposal: &mut Proposal<'o, 'a>,
) {
    let now = machines.snapshot.stamp();
    let since = |machine: &PlannedMachine| machine.spec().replaceable_since.clone().unwrap_or_else(|| now.clone());
    let replaced: Vec<_> = old.iter().map(|candidate| &machines[candidate.machine]).collect();
    let Some(latest) = replaced.iter().map(|machine| since(machine)).max() else { return };
    let Some(dearest) = replaced.iter().max_by_key(|machine| machine.monthly_cost()) else { return };

    let gain = format!("a {} would save {saving} a month", offer.template.server_type);
    let why = if let Some(limit) = offers.limits.binding(offer, &proposal.allowance) {
        KeepReason::NoRoomForReplacement.because(format!("{gain}, but {}", limit.detail))
    } else if let Some(wait) = timing::wait(offer.pool, dearest, latest.0, Change::Replacement) {
        Why { detail: format!("{gain}; {}", wait.detail), ..wait }
    } else {
        let replaces = replaced.iter().map(|machine| machine.name.to_owned()).collect();
        proposal.add(NewServer { replaces, ..NewServer::new(offer, CreateReason::Replacement) });
        KeepReason::AwaitingReplacement.because(format!("{gain}; it is drained once that is Ready"))
    };
    for candidate in old {
        let machine = &mut machines[candidate.machine];
        machine.decision.notes.replaceable_since = Some(since(machine));
        machine.keep(why.clone());
    }
}
