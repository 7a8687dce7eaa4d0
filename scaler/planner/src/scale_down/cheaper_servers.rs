//! Searches for machines whose pods would cost less on new servers, of any pools, with the packer that buys.
//!
//! The most wasteful machines are tried together, in groups of growing size. Every step lowers the bill by more than
//! it costs, so no series of steps can return to where it began.

use std::collections::BTreeMap;

use foldhash::HashMap;
use muster_model::{CreateReason, KeepReason, Why};
use muster_shared::values::Money;

use super::{
    repacking::{self, Fit},
    simulation::{Candidate, Simulation},
    waste,
};
use crate::{
    machines::PlannedMachines,
    offers::{Offers, PoolOffer},
    packing::Allowance,
    scale_up::NewServer,
};

/// Of the new servers' monthly cost. A day's saving then pays for the hour that is billed twice.
const DOUBLE_HOUR_PERCENT: u64 = 4;
/// Without steering, pods may need this much more than was planned.
const UNSTEERED_PERCENT: u64 = 30;
/// What moving one pod has to save each month.
const EVICTION_CENTS: u64 = 2;
const LEAST_SAVING: Money = Money::cents(100);
/// One step is kept so small that its search is quick, and that its drains fit into the hour that is billed twice.
const MOST_PODS: usize = 500;
const MOST_ROUNDS_OF_DRAINS: usize = 10;
/// So many of the most wasteful machines, and of such pools, are also tried alone.
const TRIED_ALONE: usize = 4;

/// The machines that a search may replace.
pub struct Replaceable<'c, 'a> {
    /// Those whose pods may move, but have nowhere to go.
    pub needed: Vec<&'c Candidate<'a>>,
    /// Those that will go anyway, by moving their pods to the needed ones.
    pub underused: Vec<&'c Candidate<'a>>,
}

/// Some machines, and the servers that would take their place.
pub struct Step<'c, 'o, 'a> {
    pub old: Vec<&'c Candidate<'a>>,
    pub new: Vec<NewServer<'o, 'a>>,
    pub saving: Money,
    /// What is left of that once the step is paid for.
    gain: Money,
}

/// If the machines that would take the pods of the underused are not worth keeping either, all go in one step.
/// That evicts each pod once instead of twice.
pub fn all_at_once<'c, 'o, 'a>(
    simulation: &mut Simulation<'a>,
    offers: &'o Offers<'a>,
    machines: &PlannedMachines,
    Replaceable { needed, underused }: &Replaceable<'c, 'a>,
    allowance: &Allowance,
) -> Option<Step<'c, 'o, 'a>> {
    let all = [&needed[..], underused].concat();
    if needed.is_empty() || underused.is_empty() || within_one_step(simulation, machines, &all).len() < all.len() {
        return None;
    }
    let in_stock = repacking::in_stock(offers);
    let least_new = waste::least_costs(&simulation.scheduler, &in_stock, &repacking::nodes_of(&all))
        .into_iter()
        .sum::<Option<f64>>()?;
    let most_gain = most_gain(machines, &all, least_new)?;
    search(simulation, machines, &in_stock, &[Group { old: all, most_gain }], allowance)
}

/// The best within the limits. Failing that, the best of all, with the limit that stands in its way.
/// No limit is passed even for a moment, and no machine goes before its successors are Ready.
pub fn best_step<'c, 'o, 'a>(
    simulation: &mut Simulation<'a>,
    offers: &'o Offers<'a>,
    machines: &PlannedMachines,
    candidates: &[&'c Candidate<'a>],
    allowance: &Allowance,
) -> Option<(Step<'c, 'o, 'a>, Option<Why<KeepReason>>)> {
    if candidates.is_empty() {
        return None;
    }
    let in_stock = repacking::in_stock(offers);
    let wasteful = groups(simulation, machines, &in_stock, candidates, First::MostWasteful);
    let best = search(simulation, machines, &in_stock, &wasteful, &offers.limits.unlimited())?;

    let Some(limit) = repacking::limit_in_the_way(offers, &best.new, allowance) else { return Some((best, None)) };
    let why = KeepReason::NoRoomForReplacement.because(format!(", but with both old and new, {}", limit.detail));
    let within_limits = search(simulation, machines, &in_stock, &wasteful, allowance).or_else(|| {
        let small = groups(simulation, machines, &in_stock, candidates, First::NeedingLeast);
        search(simulation, machines, &in_stock, &small, allowance)
    });
    Some(within_limits.map_or((best, Some(why)), |step| (step, None)))
}

/// Which machines are tried first.
#[derive(Clone, Copy)]
enum First {
    MostWasteful,
    /// Their successors take the least of a budget, and what they save makes room for the next step.
    NeedingLeast,
}

struct Group<'c, 'a> {
    old: Vec<&'c Candidate<'a>>,
    /// An upper bound on what replacing them gains. Unlike a price, it is not rounded.
    most_gain: f64,
}

/// Those that are worth a try, the most promising first.
fn groups<'c, 'a>(
    simulation: &Simulation,
    machines: &PlannedMachines,
    offers: &[&PoolOffer],
    candidates: &[&'c Candidate<'a>],
    first: First,
) -> Vec<Group<'c, 'a>> {
    let least_costs = waste::least_costs(&simulation.scheduler, offers, &repacking::nodes_of(candidates));
    let least: HashMap<_, _> =
        candidates.iter().zip(least_costs).filter_map(|(it, least)| Some((it.machine, least?))).collect();
    let usefulness =
        |candidate: &Candidate| least[&candidate.machine] / machines[candidate.machine].monthly_cost().as_f64();
    let mut ranked = candidates.to_vec();
    ranked.retain(|candidate| least.contains_key(&candidate.machine));
    let group = |old: &[&'c Candidate<'a>]| {
        let for_pods: f64 = old.iter().map(|candidate| least[&candidate.machine]).sum();
        let least_new = for_pods.max(least_for_minimums(simulation, machines, offers, old)?.as_f64());
        Some(Group { old: old.to_vec(), most_gain: most_gain(machines, old, least_new)? })
    };
    match first {
        First::MostWasteful => ranked.sort_by(|a, b| usefulness(a).total_cmp(&usefulness(b))),
        First::NeedingLeast => {
            ranked.retain(|&candidate| group(&[candidate]).is_some());
            ranked.sort_by(|a, b| least[&a.machine].total_cmp(&least[&b.machine]));
        }
    }
    let most_promising_first = |a: &Group, b: &Group| b.most_gain.total_cmp(&a.most_gain);

    // One pool's machines may be wasteful and beyond help, and must not keep the others' from being tried.
    let mut by_pool = BTreeMap::<_, Vec<_>>::new();
    ranked.iter().for_each(|&it| by_pool.entry(machines[it.machine].pool_name()).or_default().push(it));
    let mut groups = Vec::new();
    if by_pool.len() > 1 {
        groups.extend(by_pool.values().filter_map(|own| group(&within_one_step(simulation, machines, own))));
        groups.sort_by(most_promising_first);
        groups.truncate(TRIED_ALONE);
    }

    let ranked = within_one_step(simulation, machines, &ranked);
    groups.extend(ranked.chunks(1).take(TRIED_ALONE).filter_map(group));
    let mut count = ranked.len();
    while count > 1 {
        groups.extend(group(&ranked[..count]));
        count = if count > 4 { count.div_ceil(2) } else { count - 1 };
    }
    groups.sort_by(most_promising_first);
    groups
}

/// The least that the servers cost which keep these machines' pools at their `min`. `None` if there are none to be had.
fn least_for_minimums(
    simulation: &Simulation,
    machines: &PlannedMachines,
    offers: &[&PoolOffer],
    old: &[&Candidate],
) -> Option<Money> {
    let mut going = BTreeMap::<_, usize>::new();
    old.iter().for_each(|candidate| *going.entry(machines[candidate.machine].pool_name()).or_default() += 1);
    let mut least = Money::ZERO;
    for (pool, going) in going {
        let staying = simulation.pools.get(pool).map_or(0, |size| size.staying.machines);
        let missing = machines.snapshot.calendar(pool).min.saturating_sub(staying.saturating_sub(going));
        if missing > 0 {
            least += offers.iter().find(|offer| offer.pool_name == pool)?.price.times(missing as u64);
        }
    }
    Some(least)
}

/// As many of these, in their order, as one step may replace.
fn within_one_step<'c, 'a>(
    simulation: &Simulation,
    machines: &PlannedMachines,
    candidates: &[&'c Candidate<'a>],
) -> Vec<&'c Candidate<'a>> {
    let (mut taken, mut pods, mut by_pool) = (Vec::new(), 0, HashMap::<_, usize>::default());
    let mut by_type = HashMap::<_, usize>::default();
    for &candidate in candidates {
        let machine = &machines[candidate.machine];
        let pool = machine.pool_name();
        let of_type = by_type.entry((pool, machine.bounds().map(|(server_type, _)| server_type))).or_default();
        // An underused one has been counted out already.
        let is_at_min = simulation.above_own_min(machine).is_some_and(|above| *of_type >= above);
        if is_at_min && would_stay(machines, candidate) {
            continue;
        }
        let most = simulation.pools.get(pool).map_or(0, |size| size.may_drain.saturating_mul(MOST_ROUNDS_OF_DRAINS));
        let count = by_pool.entry(pool).or_default();
        if *count < most && pods < MOST_PODS {
            *count += 1;
            *of_type += usize::from(would_stay(machines, candidate));
            pods += candidate.pods.len();
            taken.push(candidate);
        }
    }
    taken
}

/// An underused machine saves its cost and loses its pods whether or not it is replaced.
pub fn would_stay(machines: &PlannedMachines, candidate: &Candidate) -> bool {
    machines[candidate.machine].decision.notes.unneeded_since.is_none()
}

/// What these machines cost, and what a saving has to be to pay for evicting their pods.
fn cost_and_evictions(machines: &PlannedMachines, old: &[&Candidate]) -> (Money, Money) {
    let staying = old.iter().filter(|candidate| would_stay(machines, candidate));
    let cost = staying.clone().map(|candidate| machines[candidate.machine].monthly_cost()).sum();
    let pods: usize = staying.map(|candidate| candidate.pods.len()).sum();
    (cost, Money::cents(EVICTION_CENTS * pods as u64))
}

/// `None` if replacing them could not pay.
fn most_gain(machines: &PlannedMachines, old: &[&Candidate], least_new: f64) -> Option<f64> {
    let (cost, evictions) = cost_and_evictions(machines, old);
    let most_saved = cost.as_f64() - least_new;
    let gain = most_saved - least_new * DOUBLE_HOUR_PERCENT as f64 / 100.0 - evictions.as_f64();
    if gain > 0.0 && most_saved >= LEAST_SAVING.as_f64() { Some(gain) } else { None }
}

fn search<'c, 'o, 'a>(
    simulation: &mut Simulation<'a>,
    machines: &PlannedMachines,
    offers: &[&'o PoolOffer<'a>],
    groups: &[Group<'c, 'a>],
    allowance: &Allowance,
) -> Option<Step<'c, 'o, 'a>> {
    let mut best: Option<Step> = None;
    for (Group { old, most_gain }, offers) in
        groups.iter().flat_map(|group| by_weight(offers, &group.old).map(move |it| (group, it)))
    {
        let best_gain = best.as_ref().map_or(Money::ZERO, |step| step.gain);
        if *most_gain <= best_gain.as_f64() {
            break;
        }
        let mut new = repacking::pack(simulation, &offers, allowance, old);
        repacking::make_up_spare(simulation, &offers, allowance, old, &mut new);
        if !make_up_minimums(simulation, machines, &offers, allowance, old, &mut new) || new.is_empty() {
            continue;
        }
        let (old_cost, evictions) = cost_and_evictions(machines, old);
        let new_cost: Money = new.iter().map(|server| server.offer.price).sum();
        let is_left_to_chance = new.len() > 1 && !machines.snapshot.can_steer();
        let margin = new_cost.percent(if is_left_to_chance { UNSTEERED_PERCENT } else { DOUBLE_HOUR_PERCENT });
        let saving = old_cost.saturating_sub(new_cost);
        let gain = saving.saturating_sub(margin + evictions);
        let may_use_others = old.iter().all(|candidate| would_stay(machines, candidate));
        if gain > best_gain
            && saving >= LEAST_SAVING
            && repacking::fit(simulation, &new, old, may_use_others) == Fit::Whole
        {
            best = Some(Step { old: old.clone(), new, saving, gain });
        }
    }
    best
}

/// The offers to try in turn. Pods move up to a heavier pool only if that saves, and may still move within their own.
fn by_weight<'o, 'a>(
    offers: &[&'o PoolOffer<'a>],
    old: &[&Candidate],
) -> impl Iterator<Item = Vec<&'o PoolOffer<'a>>> + use<'o, 'a> {
    let own = old.iter().map(|candidate| candidate.pool.spec.weight()).max().unwrap_or(0);
    let mut no_heavier = offers.to_vec();
    no_heavier.retain(|offer| offer.pool.spec.weight() <= own);
    let differs = no_heavier.len() < offers.len();
    [offers.to_vec()].into_iter().chain(differs.then_some(no_heavier))
}

/// Adds the servers that pools would buy for their `min` afterwards. Says whether they can be had.
fn make_up_minimums<'o, 'a>(
    simulation: &Simulation,
    machines: &PlannedMachines,
    offers: &[&'o PoolOffer<'a>],
    allowance: &Allowance,
    old: &[&Candidate],
    new: &mut Vec<NewServer<'o, 'a>>,
) -> bool {
    let mut left = allowance.clone();
    new.iter().for_each(|server| left.spend(&server.offer.limits, server.offer.price));
    for candidate in old {
        let pool = machines[candidate.machine].pool_name();
        let staying = simulation.pools.get(pool).map_or(0, |size| size.staying.machines);
        let going = old.iter().filter(|other| machines[other.machine].pool_name() == pool).count();
        let coming = new.iter().filter(|server| server.offer.pool_name == pool).count();
        for _ in (staying + coming).saturating_sub(going)..machines.snapshot.calendar(pool).min {
            let Some(offer) = offers.iter().find(|offer| offer.pool_name == pool && offer.is_within(&left)) else {
                return false;
            };
            left.spend(&offer.limits, offer.price);
            new.push(NewServer::new(offer, CreateReason::Replacement));
        }
    }
    true
}
