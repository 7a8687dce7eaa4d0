use std::collections::BTreeMap;

use anyhow::{Result, bail};
use muster_model::{Evictions, Plan, PoolWarning, Snapshot, counted, day_and_clock};
use muster_shared::resources::NodePool;

use super::{
    answer::{Answer, State},
    remedies,
};
use crate::{commands::names, table::some_of};

pub fn explain(snapshot: &Snapshot, plan: &Plan, name: &str) -> Result<Answer> {
    let cluster = snapshot.cluster;
    if let Some(cause) = cluster.unreadable.get(&("NodePool".into(), name.into())) {
        let answer = Answer::new(State::IsLeftAlone, "Unreadable", cause, format!("kubectl edit nodepool {name}"));
        return Ok(answer.about(format!("pool/{name}"), Vec::new()));
    }
    let Some(pool) = cluster.pools.get(name) else { bail!(names::unknown("pool", name, cluster.pools.keys())) };
    let status = plan.statuses.get(name).cloned().unwrap_or_default();
    let mut failing = status.conditions.iter().filter(|condition| condition.status == "False");
    let creates: Vec<_> = plan.create.iter().filter(|create| create.pool == name).collect();
    let answer = if let Some(condition) = failing.next() {
        let state = if condition.type_ == "Ready" { State::CannotBuy } else { State::NeedsAttention };
        Answer::new(state, &condition.reason, &condition.message, remedies::for_condition(&condition.reason))
    } else if let Some(first) = creates.first() {
        let types = some_of(creates.iter().map(|create| create.server_type.as_str()), 5);
        let detail = format!("the plan buys {}: {types}", counted(creates.len(), "server"));
        Answer::new(
            State::Grows,
            format!("{:?}", first.reason),
            detail,
            format!("`muster pause {name}` stops it, and max limits it."),
        )
    } else if pool.spec.max.is_some_and(|max| status.machines >= max.0) {
        Answer::new(State::CannotGrow, "PoolAtMax", "it has as many machines as its max allows", "Raise max.")
    } else if let Some((pod, limit)) =
        muster_planner::held_by_limit(snapshot, &muster_lifecycle::observe(snapshot), name, &plan.unplaceable)
    {
        let detail = format!("{pod} waits: {}", limit.detail);
        Answer::new(State::CannotGrow, limit.reason.as_str(), detail, remedies::for_waiting(limit.reason))
    } else {
        let remedy = "It grows for a pod that fits no node, and shrinks when a machine's pods fit elsewhere.";
        Answer::new(
            State::BuysNothingNow,
            "Ready",
            "neither a waiting pod nor its min or spare calls for a server that it may buy",
            remedy,
        )
    };
    let mut evidence = vec![in_short(snapshot, plan, name, pool)];
    evidence.extend(failing.map(|condition| format!("{}: {}", condition.reason, condition.message)));
    evidence.extend(of_calendar(snapshot, name));
    evidence.extend(of_machines(snapshot, plan, name));
    if !status.outdated.is_empty() {
        evidence.push(format!("outdated: {}", some_of(status.outdated.iter().map(String::as_str), 5)));
    }
    let settings = snapshot.settings;
    evidence.extend(settings.max_servers.map(|max| format!("the cluster may have {}", counted(max.get(), "server"))));
    evidence.extend(
        settings
            .monthly_budget
            .map(|it| format!("the cluster costs {} a month, and may cost {it}", plan.monthly_cost.before)),
    );
    evidence.extend(status.warnings);
    Ok(answer.about(format!("pool/{name}"), evidence))
}

pub fn in_short(snapshot: &Snapshot, plan: &Plan, name: &str, pool: &NodePool) -> String {
    let (spec, status) = (&pool.spec, plan.statuses.get(name).cloned().unwrap_or_default());
    let mut parts = vec![counted(status.machines as usize, "machine"), format!("min {}", snapshot.calendar(name).min)];
    parts.extend(spec.max.map(|max| format!("max {}", max.0)));
    parts.push(format!("{} a month", status.monthly_cost));
    parts.extend(spec.monthly_budget.map(|budget| format!("budget {budget}")));
    parts.extend(spec.weight.map(|weight| format!("weight {}", weight.0)));
    parts.extend(spec.max_age.map(|age| format!("maxAge {age}")));
    parts.extend(
        spec.hetzner.iter().map(|it| format!("buys {} in {}", it.server_types.join(" "), it.locations.join(" "))),
    );
    if let Some(settings) = &spec.cluster_api {
        let names: Vec<_> = settings.machine_deployments.iter().map(|entry| entry.name.as_str()).collect();
        parts.push(format!("scales {} in namespace {}", names.join(" "), settings.namespace));
    }
    parts.extend(spec.node.labels.iter().map(|(key, value)| format!("label {key}={value}")));
    parts.extend(spec.node.taints.iter().map(|taint| format!("taint {taint}")));
    parts.extend(status.conditions.iter().filter(|it| it.status == "False").map(|it| it.reason.clone()));
    format!("pool {name}: {}", parts.join(", "))
}

/// The types and locations that it lists in vain.
pub fn what_it_cannot_buy(plan: &Plan, name: &str) -> Vec<String> {
    let warnings = plan.statuses.get(name).into_iter().flat_map(|status| &status.warnings);
    let is_about_offers = |warning: &&String| {
        [PoolWarning::UnknownName, PoolWarning::OffersRuledOut].iter().any(|it| warning.starts_with(it.as_str()))
    };
    warnings.filter(is_about_offers).map(|warning| format!("pool {name}: {warning}")).collect()
}

fn of_calendar(snapshot: &Snapshot, name: &str) -> Vec<String> {
    let calendar = snapshot.calendar(name);
    let mut facts: Vec<_> = calendar.active.iter().map(|it| format!("it keeps more ready{}", it.describe())).collect();
    if let Evictions::Open { closes } | Evictions::Closing { closes, .. } = calendar.evictions {
        facts.push(format!("a disruption window is open until {}", day_and_clock(closes)));
    }
    facts.extend(calendar.why_no_eviction().map(|why| why.detail));
    facts
}

fn of_machines(snapshot: &Snapshot, plan: &Plan, name: &str) -> impl Iterator<Item = String> {
    let staying = plan.keep.iter().map(|it| (&it.machine, format!("staying for {}", it.why.reason.as_str())));
    let leaving = plan.remove.iter().map(|it| (&it.machine, format!("going for {:?}", it.why.reason)));
    let mut by_reason = BTreeMap::<_, Vec<_>>::new();
    for (machine, reason) in staying.chain(leaving) {
        if snapshot.machine(machine).is_some_and(|it| it.spec.pool == name) {
            by_reason.entry(reason).or_default().push(machine.as_str());
        }
    }
    by_reason.into_iter().map(|(reason, machines)| format!("{reason}: {}", some_of(machines.into_iter(), 3)))
}
