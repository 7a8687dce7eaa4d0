//! Pools that must shrink whether or not their pods fit elsewhere.

use muster_model::{ServerState, counted};
use muster_shared::resources::RemovalReason;

use crate::{
    machines::{PlannedMachines, Usage},
    offers::{Offers, PoolOffers},
};

/// Why the pool cannot keep so much. Members that could be bought need their place.
pub fn excess(offers: &Offers, machines: &PlannedMachines, pool: &str, usage: Usage) -> Option<String> {
    let spec = &machines.snapshot.cluster.pools.get(pool)?.spec;
    let members = offers.by_pool.get(pool).into_iter().flat_map(PoolOffers::available_members);
    let wanted = usage.machines + members.filter(|member| machines.member(pool, &member.name).is_none()).count();
    if let Some(max) = spec.max.filter(|max| wanted > max.get()) {
        return Some(format!("pool {pool} would have {}, and its max is {}", counted(wanted, "machine"), max.0));
    }
    let budget = spec.monthly_budget.filter(|budget| usage.cost > *budget)?;
    Some(format!("pool {pool} costs {} a month, and its monthlyBudget is {budget}", usage.cost))
}

/// Calls off the removals for `OverLimit` in pools that are within their limits again.
pub fn call_off_within_limits(offers: &Offers, machines: &mut PlannedMachines) {
    if machines.snapshot.cloud.stale.is_some() {
        return;
    }
    for id in machines.ids() {
        let machine = &machines[id];
        if machine.removal_reason() != Some(RemovalReason::OverLimit) || machine.pool.is_none() {
            continue;
        }
        let has_server = matches!(machine.server.state, ServerState::Exists(_) | ServerState::Assumed);
        let pool = machine.pool_name();
        if has_server
            && machine.can_call_off_removal()
            && excess(offers, machines, pool, machines.usage(pool)).is_none()
        {
            machines[id].call_off();
        }
    }
}
