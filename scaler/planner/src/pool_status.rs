//! What the plan says about each pool, and about the bill as a whole.

use foldhash::HashSet;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use muster_model::{
    CostChange, Create, Decisions, KeepReason, Node, Obstacle, PoolAlert, PoolWarning, Snapshot, Why, counted, paused,
    printable,
};
use muster_shared::{
    resources::{NodePool, NodePoolStatus},
    values::Money,
};

use crate::{
    history::{History, PoolHistory},
    machines::PlannedMachines,
    offers::{Offers, PoolOffers},
    outdated, pool_alerts, pool_faults, verification,
};

pub fn write(offers: &Offers, machines: &PlannedMachines, mut history: History, decisions: &mut Decisions) {
    let Snapshot { cluster, cloud, .. } = machines.snapshot;
    let warnings = &mut decisions.warnings;
    for (name, pool) in &cluster.pools {
        let offers = offers.by_pool.get(name.as_str());
        let obstacle = obstacle(machines, name, pool, offers);
        match (&obstacle, offers) {
            // Somebody has asked for that. A server that holds it up has a reason of its own.
            (Some(why), _) if why.reason == Obstacle::Deleting => {}
            (Some(why), _) if why.reason == Obstacle::Paused => warnings.push(why.detail.clone()),
            (Some(why), _) => warnings.push(format!("pool {name} cannot buy: {}", why.detail)),
            (None, Some(offers)) => {
                warnings.extend(offers.catalog.unused_entries.iter().map(|entry| format!("pool {name}: {entry}")));
            }
            (None, None) => {}
        }
        let faults = pool_faults::find(machines, name, &pool.spec, offers);
        warnings.extend(faults.iter().map(|why| format!("pool {name}: {}", why.detail)));
        let alert = pool_alerts::find(machines, name).or(faults.into_iter().next());
        let history = history.pools.remove(name.as_str()).unwrap_or_default();
        decisions.statuses.insert(name.clone(), status(machines, name, pool, offers, history, obstacle, alert));
    }
    warnings.extend(above_cluster_cap(machines));
    for ((kind, name), cause) in &cluster.unreadable {
        warnings.push(format!("{kind} {name} cannot be read, and is left alone until it is corrected: {cause}"));
    }
    for machine in machines.iter() {
        if let Some(why) = machine.decision.keep.as_ref().filter(|why| why.reason == KeepReason::Cordoned) {
            warnings.push(format!("node {}: {}", machine.node_name, why.detail));
        } else if machine.decision.notes.cordoned_since.is_some() && machine.is_only_needed() {
            let (node, cost) = (machine.node_name, machine.monthly_cost());
            warnings.push(format!(
                "node {node} is cordoned, takes no pods, and costs {cost} a month: `kubectl uncordon {node}`"
            ));
        }
    }
    warnings.extend(cloud.orphans.iter().map(|orphan| orphan.warning.clone()));
    warnings.extend(machines.observed.many_down.iter().map(|(pool, cause)| format!("pool {pool}: {cause}")));
    warnings.extend(offers.limits.crowded_networks());
    decisions.monthly_cost = cost_change(machines, &decisions.create);
}

fn obstacle(
    machines: &PlannedMachines,
    name: &str,
    pool: &NodePool,
    offers: Option<&PoolOffers>,
) -> Option<Why<Obstacle>> {
    if pool.metadata.deletion_timestamp.is_some() {
        let servers = counted(machines.in_pool(name).filter(|machine| machine.is_bought()).count(), "server");
        let state = if pool.spec.paused { "is paused with" } else { "waits for" };
        return Some(Obstacle::Deleting.because(format!(
            "the pool is being deleted, and {state} {servers}. If that is a mistake, run \
             `kubectl patch nodepool {name} --type=merge -p '{{\"metadata\":{{\"finalizers\":null}}}}'` and apply it again: \
             the servers that are left then stay"
        )));
    }
    match offers {
        Some(offers) => offers.why_it_cannot_buy().or_else(|| pool_faults::budget_too_low(machines.snapshot, offers)),
        None => pool.spec.paused.then(|| Obstacle::Paused.because(paused(name, ""))),
    }
}

/// The cap only stops purchases, since it cannot tell which pool should shrink.
fn above_cluster_cap(machines: &PlannedMachines) -> Option<String> {
    let (settings, usage) = (machines.snapshot.settings, machines.cluster_usage());
    let excess = match (settings.max_servers, settings.monthly_budget) {
        (Some(max), _) if usage.machines > max.get() => format!("has more servers than its --max-servers of {}", max.0),
        (_, Some(budget)) if usage.cost > budget => format!("costs more than its --monthly-budget of {budget}"),
        _ => return None,
    };
    Some(format!(
        "the cluster {excess}, so nothing is bought; no server is deleted for that, unless you lower a pool's max"
    ))
}

fn status(
    machines: &PlannedMachines,
    name: &str,
    pool: &NodePool,
    offers: Option<&PoolOffers>,
    history: PoolHistory,
    obstacle: Option<Why<Obstacle>>,
    alert: Option<Why<PoolAlert>>,
) -> NodePoolStatus {
    let snapshot = machines.snapshot;
    let calendar = snapshot.calendar(name);
    let unused: String = offers.iter().flat_map(|it| &it.catalog.unused_entries).map(|it| format!("; {it}")).collect();
    let ready = match obstacle {
        Some(why) => condition(snapshot, pool, "Ready", why.reason.as_str(), why.detail),
        None if offers.is_some() => {
            condition(snapshot, pool, "Ready", "Ready", format!("the pool can buy servers{unused}"))
        }
        None => condition(snapshot, pool, "Ready", "Ready", "the pool holds joined machines only".into()),
    };
    let healthy = match alert {
        Some(why) => condition(snapshot, pool, "Healthy", why.reason.as_str(), why.detail),
        None => condition(snapshot, pool, "Healthy", "Healthy", "nothing needs attention".into()),
    };
    let usage = machines.usage(name);
    let taking_pods = machines.in_pool(name).filter(|machine| machine.node.is_some_and(Node::takes_pods));
    let outdated = machines.in_pool(name).filter(|machine| outdated::why(machine).is_some());
    let left_alone = machines.in_pool(name).filter(|machine| outdated::was_unlisted_at_upgrade(machine));
    NodePoolStatus {
        machines: usage.machines as u32,
        ready: taking_pods.count() as u32,
        monthly_cost: usage.cost,
        measured: history.measured,
        measured_resources: history.measured_resources,
        measured_nodes: offers.map(|offers| offers.catalog.measured_nodes.clone()).unwrap_or_default(),
        active_schedules: calendar.active.iter().map(|schedule| schedule.name.clone()).collect(),
        next_disruption_window: calendar.why_no_eviction().and_then(|why| why.until).map(Time),
        unlisted_at_upgrade: Some(left_alone.map(|machine| machine.name.into()).collect()),
        refusals: history.refusals,
        join_failures: history.join_failures,
        observed_generation: pool.metadata.generation,
        outdated: outdated.map(|machine| machine.name.into()).collect(),
        warnings: warnings(snapshot, pool, offers),
        recent_purchases: history.recent_purchases,
        last_verification: verification::last_served(machines, name, pool),
        conditions: vec![ready, healthy],
    }
}

fn warnings(snapshot: &Snapshot, pool: &NodePool, offers: Option<&PoolOffers>) -> Vec<String> {
    // The provider's defaults may not have been found yet.
    if offers.is_some_and(|offers| offers.catalog.provider.stale.is_some()) {
        return pool.status.as_ref().map(|status| status.warnings.clone()).unwrap_or_default();
    }
    let mut warnings = offers.map(PoolOffers::warnings).unwrap_or_default();
    let unused = offers.filter(|it| !it.offers.is_empty()).into_iter().flat_map(|it| &it.catalog.unused_entries);
    warnings.extend(unused.map(|entry| PoolWarning::UnknownName.because(entry)));
    if let (Some(cause), Some(_)) = (&snapshot.memory.steering_failure, offers) {
        warnings.push(PoolWarning::NoSteering.because(format!(
            "pods land where the scheduler likes, which may take more servers: {}; mend that, or set steering to false",
            printable(cause)
        )));
    }
    warnings.into_iter().map(|why| format!("{}: {}", why.reason.as_str(), why.detail)).collect()
}

/// It is true if its reason is its own name.
fn condition(snapshot: &Snapshot, pool: &NodePool, name: &str, reason: &str, message: String) -> Condition {
    let status = if reason == name { "True" } else { "False" };
    let mut before = pool.status.iter().flat_map(|status| &status.conditions);
    let unchanged = before.find(|condition| condition.type_ == name && condition.status == status);
    Condition {
        type_: name.into(),
        status: status.into(),
        reason: reason.into(),
        message,
        observed_generation: pool.metadata.generation,
        last_transition_time: unchanged.map_or_else(|| snapshot.stamp(), |it| it.last_transition_time.clone()),
    }
}

/// A machine that is being replaced counts as gone afterwards, though it goes only once its successor is Ready.
fn cost_change(machines: &PlannedMachines, creates: &[Create]) -> CostChange {
    let cloud = &machines.snapshot.cloud;
    let by_planned = creates.iter().flat_map(|create| &create.replaces);
    let by_ordered = machines.iter().flat_map(|machine| &machine.decision.notes.replaces);
    let replaced: HashSet<_> = by_planned.chain(by_ordered).map(String::as_str).collect();

    let orphans: Money = cloud.orphans.iter().map(|orphan| orphan.server.purchase.monthly_cost).sum();
    let billed = machines.iter().filter(|machine| machine.counts());
    let staying = machines.iter().filter(|machine| {
        (machine.is_staying() || (machine.is_kept_for_data() && !machine.is_leaving()))
            && !replaced.contains(machine.name)
    });
    let new: Money = creates.iter().map(|create| create.monthly_cost).sum();
    CostChange {
        before: orphans + billed.map(|machine| machine.monthly_cost()).sum(),
        after: orphans + new + staying.map(|machine| machine.monthly_cost()).sum(),
        currency: cloud.currency.clone(),
    }
}
