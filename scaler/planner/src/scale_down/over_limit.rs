//! Pools that must shrink whether or not their pods fit elsewhere.

use std::cmp::Reverse;

use foldhash::HashSet;
use muster_model::{KeepReason, Power, ServerState, Why, counted, pod_protection};
use muster_shared::{resources::RemovalReason, values::Money};

use super::{
    reasons_to_stay::{cordoned_by_another, in_doubt, pool_stands_still},
    simulation::{Candidate, Simulation},
    timing::recently_blocked,
};
use crate::{
    machines::{MachineId, PlannedMachine, PlannedMachines, Usage},
    offers::{Offers, PoolOffers},
};

/// Why the pool cannot keep so much. Members that could be bought need their place.
/// `usage` is without the members that are set aside.
pub fn excess(offers: &Offers, machines: &PlannedMachines, pool: &str, usage: Usage) -> Option<String> {
    let spec = &machines.snapshot.cluster.pools.get(pool)?.spec;
    // That passes by itself, and no other machine should go for it.
    if offers.by_pool.get(pool).is_some_and(|pool| pool.catalog.has_surge) {
        return None;
    }
    let may_lack_room = spec.max.is_some_and(|max| usage.machines + spec.members.len() > max.get());
    let members =
        offers.by_pool.get(pool).filter(|_| may_lack_room).map_or(0, |it| members_to_come(offers, machines, it));
    // A member that is set aside keeps its place for good, so a new one needs another.
    let set_aside = if members > 0 { members_set_aside(machines, pool).count() } else { 0 };
    let wanted = usage.machines + set_aside + members;
    if let Some(max) = spec.max.filter(|max| wanted > max.get()) {
        return Some(format!("pool {pool} would have {}, and its max is {}", counted(wanted, "machine"), max.0));
    }
    // A rescale stops purchases, but whoever made it has not asked for any server to go.
    let surcharge = || machines.in_pool(pool).map(|machine| machine.rescale_surcharge()).sum::<Money>();
    let budget = spec.monthly_budget.filter(|budget| usage.cost > *budget && usage.cost > *budget + surcharge())?;
    Some(format!("pool {pool} costs {} a month, and its monthlyBudget is {budget}", usage.cost))
}

/// Those that count against the pool's limits but are of no use, such as one that has failed its checks.
fn members_set_aside<'m, 'a>(
    machines: &'m PlannedMachines<'a>,
    pool: &str,
) -> impl Iterator<Item = &'m PlannedMachine<'a>> {
    machines
        .in_pool(pool)
        .filter(|it| it.spec().member.is_some() && it.counts() && !it.is_leaving() && !it.is_staying())
}

/// How many of its missing members could be bought once they have a place. No machine goes for any other.
fn members_to_come(offers: &Offers, machines: &PlannedMachines, pool: &PoolOffers) -> usize {
    let mut missing: Vec<_> = pool.available_members().collect();
    missing.retain(|(member, _)| machines.member(pool.name, &member.name).is_none());
    if missing.is_empty() {
        return 0;
    }
    let (spec, settings) = (&pool.pool.spec, machines.snapshot.settings);
    let (own, all) = (machines.usage(pool.name), machines.cluster_usage());
    // Which machines go is not known yet, so the least that they set free is counted on.
    let ordinary = machines.in_pool(pool.name).filter(|it| it.counts() && it.is_bought() && it.spec().member.is_none());
    let mut costs: Vec<_> = ordinary.map(|machine| machine.monthly_cost()).collect();
    costs.sort_unstable();

    let (mut count, mut cost) = (0, Money::ZERO);
    for (_, price) in missing {
        let going = spec.max.map_or(0, |max| (own.machines + count + 1).saturating_sub(max.get()));
        let set_free: Money = costs.iter().take(going).copied().sum();
        let is_within =
            |budget: Option<Money>, spent: Money| budget.is_none_or(|it| spent + cost + price <= it + set_free);
        if is_within(spec.monthly_budget, own.cost)
            && is_within(settings.monthly_budget, all.cost)
            && settings.max_servers.is_none_or(|max| all.machines + count < max.get() + going)
            && count < offers.limits.purchases_left(&pool.limits)
        {
            count += 1;
            cost += price;
        }
    }
    count
}

/// Puts those last that a pool can afford once the others have gone. One dear server may be all that is too much.
pub fn put_affordable_last<'a>(
    simulation: &Simulation<'a>,
    offers: &Offers,
    machines: &PlannedMachines,
    candidates: &mut [Candidate<'a>],
) {
    let mut affordable = HashSet::default();
    for (&pool, size) in &simulation.pools {
        let is_too_much = |usage| excess(offers, machines, pool, usage).is_some();
        let mut usage = size.staying;
        if !is_too_much(usage) {
            continue;
        }
        let mut going = Vec::new();
        for candidate in candidates.iter().filter(|it| machines[it.machine].pool_name() == pool) {
            if is_too_much(usage)
                && simulation.check_protections(&machines[candidate.machine], candidate, |_| false).is_ok()
            {
                usage.count_out(&machines[candidate.machine]);
                going.push(candidate);
            }
        }
        for candidate in going.into_iter().rev().filter(|it| !it.pods.is_empty() && it.successors.is_empty()) {
            let with_it =
                Usage { machines: usage.machines + 1, cost: usage.cost + machines[candidate.machine].monthly_cost() };
            if !is_too_much(with_it) {
                usage = with_it;
                affordable.insert(candidate.machine);
            }
        }
    }
    candidates.sort_by_key(|candidate| affordable.contains(&candidate.machine));
}

/// Machines that serve no pod, in the order in which they go.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Useless {
    Dead,
    NotJoined,
    Starting,
    /// Somebody has drained it, or is about to.
    Cordoned,
}

fn uselessness(machine: &PlannedMachine) -> Option<Useless> {
    let is_ordinary = machine.is_bought() && machine.spec().member.is_none() && machine.is_staying();
    // A dead one that has data is the one too many, until repair gives up on it and it no longer counts as staying.
    let is_protected =
        || machine.protection().is_some_and(|why| why.reason != KeepReason::LocalVolumes || !machine.is_dead());
    if !is_ordinary || pool_stands_still(machine).is_some() || in_doubt(machine).is_some() || is_protected() {
        None
    } else if machine.is_dead() {
        Some(Useless::Dead)
    } else if !machine.has_joined() {
        Some(Useless::NotJoined)
    } else if !machine.has_been_ready() && machine.is_new() {
        Some(Useless::Starting)
    } else if machine.keep_reason() == Some(KeepReason::Cordoned) {
        Some(Useless::Cordoned)
    } else {
        None
    }
}

/// Takes the useless out of pools that have too much, before any machine that works is looked at. Returns them.
pub fn remove_useless(simulation: &mut Simulation, offers: &Offers, machines: &mut PlannedMachines) -> Vec<MachineId> {
    let mut useless: Vec<_> = machines.ids().filter_map(|id| Some((uselessness(&machines[id])?, id))).collect();
    useless.sort_by_key(|&(kind, id)| (kind, Reverse(machines[id].monthly_cost()), Reverse(machines[id].created())));

    let mut taken = Vec::new();
    for (kind, id) in useless {
        let pool = machines[id].pool_name();
        let Some(size) = simulation.pools.get(pool) else { continue };
        let Some(excess) = excess(offers, machines, pool, size.staying) else { continue };
        if simulation.check_bounds(&machines[id]).is_err() {
            continue;
        }
        let many_are_down = machines.observed.many_down.contains_key(pool);
        let machine = &mut machines[id];
        // Even one that has to stay for now is the one too many. No machine that works goes in its place.
        simulation.count_out(machine, false);
        taken.push(id);

        let pods = machine.snapshot.pods_to_drain(machine.node_name);
        let protection = machine
            .protection()
            .or_else(|| pod_protection(machine.snapshot, &pods))
            .or_else(|| simulation.awaited_host_path(machine));
        if let Some(why) = protection.or_else(|| recently_blocked(machine, &pods)) {
            machine.decision.keep.get_or_insert(why);
            continue;
        }
        let state = match kind {
            Useless::Cordoned => continue,
            Useless::Dead if many_are_down || is_being_worked_on(machine) => continue,
            Useless::Dead if machine.node.is_none() => "it has lost its Node",
            Useless::Dead => "its Node is not Ready",
            Useless::NotJoined | Useless::Starting => "it has yet to take pods",
        };
        // Its pods have used their budgets up already, if it has any.
        simulation.begin_removal(machine, &[], Why::new(RemovalReason::OverLimit, format!("{excess}; {state}")));
    }
    taken
}

/// As by a tool that has cordoned it to reboot it, or by a migration or rebuild at the provider.
fn is_being_worked_on(machine: &PlannedMachine) -> bool {
    cordoned_by_another(machine).is_some() || machine.own_server().is_some_and(|server| server.power == Power::Changing)
}

/// Calls off the removals for `OverLimit` in pools that are within their limits again.
pub fn call_off_within_limits(offers: &Offers, machines: &mut PlannedMachines) {
    for id in machines.ids() {
        let machine = &machines[id];
        if machine.removal_reason() != Some(RemovalReason::OverLimit) || machine.pool.is_none() {
            continue;
        }
        let has_server = matches!(machine.server.state, ServerState::Exists(_) | ServerState::Assumed);
        let pool = machine.pool_name();
        let mut usage = machines.usage(pool);
        members_set_aside(machines, pool).for_each(|member| usage.count_out(member));
        if has_server
            && machine.provider().stale.is_none()
            && machine.can_call_off_removal()
            && excess(offers, machines, pool, usage).is_none()
        {
            machines[id].call_off();
        }
    }
}
