//! Says of each waiting pod where it will go, or why it goes nowhere.

use std::collections::BTreeMap;

use foldhash::HashMap;
use muster_model::{Binding, Decisions, Obstacle, Placement, PodId, Target, WaitReason, Waiting, Why, node_settings};
use muster_shared::resources::Labels;

use super::{explain_filter, placement::FirstFit, proposal::Proposal, simulation::Simulation};
use crate::{
    offers::PoolOffer,
    scheduling::{FailedFilter, NodeId, NodeSpec, PodInfo, Schedulable, Scheduler},
};

pub fn write_outcomes<'a>(simulation: &Simulation<'_, 'a>, proposal: &Proposal<'_, 'a>, decisions: &mut Decisions) {
    let (pods, demand) = (&simulation.snapshot.pods, &simulation.demand);
    // The others are on nodes that are being drained.
    let is_waiting = |pod: PodId| pods[pod].pod.node().is_none();
    let mut placed = proposal.placements.placed.clone();
    let mut reasons = demand.beyond_help.clone();

    if !proposal.placements.unplaced.is_empty() || !demand.expendable.is_empty() {
        let mut scheduler = proposal.scheduler.clone();
        let offers = simulation.offers.by_price();
        let mut by_class = HashMap::default();
        for &pod in proposal.placements.unplaced.iter().filter(|&&pod| is_waiting(pod)) {
            if let Some(deferral) = demand.deferred.get(&pod) {
                reasons.extend(deferral.clone().map(|why| (pod, why)));
            } else {
                let known = by_class.entry(scheduler.class_of(pod));
                let why = known.or_insert_with(|| diagnose(simulation, proposal, &mut scheduler, &offers, pod));
                reasons.insert(pod, why.clone());
            }
        }
        place_expendable(simulation, &mut scheduler, &mut placed, &mut reasons);
    }
    for (pod, why) in reasons.into_iter().filter(|(pod, _)| is_waiting(*pod)) {
        decisions.unplaceable.push(Waiting { pod: pods[pod].name.into(), why });
    }
    for (pod, node) in placed.into_iter().filter(|(pod, _)| is_waiting(*pod)) {
        let name = pods[pod].name;
        let on = match node.checked_sub(simulation.first_new_node()) {
            Some(server) => Target::Create(server),
            None => {
                let why = why_nothing_is_bought(simulation, pod, node);
                decisions.provided_for.extend(why.map(|why| Waiting { pod: name.into(), why }));
                Target::Node(proposal.scheduler.nodes()[node].spec.name.clone())
            }
        };
        decisions.placements.push(Placement { pod: name.into(), on });
    }
}

/// They get what room is left on the nodes that there are.
fn place_expendable(
    simulation: &Simulation,
    scheduler: &mut Scheduler,
    placed: &mut Vec<(PodId, NodeId)>,
    reasons: &mut BTreeMap<PodId, Why<WaitReason>>,
) {
    let mut first_fit = FirstFit::new(scheduler, 0..simulation.first_new_node());
    for &pod in &simulation.demand.expendable {
        if let Some(node) = first_fit.find(scheduler, pod) {
            scheduler.place(pod, node);
            placed.push((pod, node));
        } else {
            let detail = format!("its priority, {}, is below -10", scheduler.pods[pod].pod.priority);
            reasons.insert(pod, WaitReason::Expendable.because(detail));
        }
    }
}

fn why_nothing_is_bought(simulation: &Simulation, pod: PodId, node: NodeId) -> Option<Why<WaitReason>> {
    let snapshot = simulation.snapshot;
    let Binding::Unschedulable { seen } = snapshot.pods[pod].pod.binding else { return None };
    let node = &simulation.state.scheduler.nodes()[node];
    let name = &node.spec.name;
    if node.schedulable == Schedulable::Soon {
        let kind = node.spec.bought_as.as_ref().map(|(pool, server_type)| format!(", a {server_type} of pool {pool},"));
        let detail = format!("{name}{} is starting, and has room for it", kind.unwrap_or_default());
        return Some(WaitReason::ServerComing.because(detail));
    }
    if !snapshot.has_lasted(snapshot.settings.placement_patience, seen) {
        return None;
    }
    Some(WaitReason::FitsNode.because(format!(
        "it seems to fit {name}, so nothing is bought; if it stays waiting, see the scheduler's events"
    )))
}

fn diagnose<'a>(
    simulation: &Simulation<'_, 'a>,
    proposal: &Proposal,
    scheduler: &mut Scheduler<'a>,
    offers: &[&PoolOffer<'a>],
    pod: PodId,
) -> Why<WaitReason> {
    let info = &scheduler.pods[pod];
    let mut fitting = Vec::new();
    let mut unfit = Vec::new();
    for &offer in offers {
        match scheduler.check_new(pod, offer.node()) {
            Ok(()) => fitting.push(offer),
            Err(failed) => unfit.push((failed, offer)),
        }
    }
    if let Some(why) = why_none_is_bought(simulation, proposal, info, &fitting) {
        return why;
    }
    let furthest = unfit.iter().map(|(failed, _)| *failed).max();
    if furthest <= Some(FailedFilter::Taint)
        && let Some(why) = pool_without_offers(simulation, info)
    {
        return why;
    }
    let Some(furthest) = furthest else {
        return WaitReason::NoMatchingPool
            .because("no pool buys servers: create a NodePool with a hetzner or clusterAPI section");
    };
    let closest: Vec<_> = unfit.into_iter().filter(|(failed, _)| *failed == furthest).map(|(_, offer)| offer).collect();
    explain_filter::describe(&scheduler.refusals, info, furthest, &closest)
}

/// `fitting` are the offers that would take the pod.
fn why_none_is_bought(
    simulation: &Simulation,
    proposal: &Proposal,
    info: &PodInfo,
    fitting: &[&PoolOffer],
) -> Option<Why<WaitReason>> {
    if fitting.iter().any(|offer| offer.is_within(&proposal.allowance)) {
        let reason =
            if info.pod.needs.spread.is_empty() { WaitReason::PodAffinity } else { WaitReason::TopologySpread };
        return Some(
            reason.because("a server for it would leave as many other pods without a place, by their rules or its own"),
        );
    }
    let mut available = fitting.iter().filter(|offer| offer.obstacle.is_none());
    if let Some(limit) = available.find_map(|offer| simulation.offers.limits.binding(offer, &proposal.allowance)) {
        return Some(limit);
    }
    let obstacles = fitting.iter().filter_map(|offer| Some((offer.pool_name, offer.obstacle.as_ref()?)));
    let (pool, obstacle) = obstacles.min_by_key(|(_, obstacle)| obstacle.reason.is_mismatch())?;
    Some(obstructed(pool, obstacle))
}

fn obstructed(pool: &str, obstacle: &Why<Obstacle>) -> Why<WaitReason> {
    let reason = match obstacle.reason {
        Obstacle::Paused => return WaitReason::Paused.because(&obstacle.detail),
        Obstacle::SoldOut => WaitReason::SoldOut,
        _ => WaitReason::PoolUnusable,
    };
    reason.because(format!("pool {pool}: {}", obstacle.detail))
}

/// The pool that the pod is meant for, if that pool has nothing on offer to compare it with.
fn pool_without_offers(simulation: &Simulation, info: &PodInfo) -> Option<Why<WaitReason>> {
    let mut empty = simulation.offers.by_pool.values().filter(|pool| pool.offers.is_empty());
    let meant = empty.find(|pool| {
        let node = node_settings(pool.pool, None, &Labels::new());
        NodeSpec { labels: node.labels.into(), taints: node.taints, ..NodeSpec::default() }.is_open_to(&info.pod.needs)
    })?;
    Some(obstructed(meant.name, &meant.why_it_cannot_buy()?))
}
