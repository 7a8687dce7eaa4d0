use anyhow::{Result, bail};
use muster_model::{
    KeepReason, Node, Plan, Resources, ServerRecord, Snapshot, bytes_text, cores_text, counted, day_and_clock,
    last_report,
};
use muster_shared::resources::{Machine, RemovalReason};

use super::{
    answer::{Answer, State},
    pool, remedies,
};
use crate::{commands::names, table::some_of};

const NAMED_PODS: usize = 5;

pub fn explain(snapshot: &Snapshot, plan: &Plan, name: &str) -> Result<Answer> {
    let cluster = snapshot.cluster;
    let machine = snapshot.machine(name);
    let node_name = machine.map_or(name, Machine::node_name);
    let node = cluster.nodes.get(node_name);
    let (asked, name) = (name, machine.map_or(name, Machine::name));
    if machine.is_none() && node.is_none() {
        let unknown = names::unknown("node", name, cluster.machines.keys().chain(cluster.nodes.keys()));
        bail!("{unknown}; `muster history` has those that have gone");
    }
    let mut evidence = machine.map(|machine| of_machine(snapshot, plan, machine)).unwrap_or_default();
    evidence.extend(node.into_iter().flat_map(|node| of_node(snapshot, node_name, node)));
    let answer = if let Some(remove) = plan.remove.iter().find(|remove| remove.machine == name) {
        Answer::new(
            State::Goes,
            format!("{:?}", remove.why.reason),
            &remove.why.detail,
            removal_remedy(snapshot, node_name, remove.why.reason),
        )
    } else if let Some(keep) = plan.keep.iter().find(|keep| keep.machine == name) {
        evidence.extend(keep.why.until.map(|until| format!("this reason ends on {}", day_and_clock(until))));
        Answer::new(State::Stays, keep.why.reason.as_str(), &keep.why.detail, remedies::for_staying(keep.why.reason))
    } else if machine.is_some() {
        Answer::new(
            State::Goes,
            "Withdrawn",
            "its order has made no server, and is given up",
            "The next plan chooses again.",
        )
    } else {
        let remedy = "`muster adopt` or `muster invite` takes a worker into a pool.";
        Answer::new(State::Stays, "NotManaged", "it has no Machine, so Muster only counts its free room", remedy)
    };
    Ok(answer.about(format!("node/{asked}"), evidence))
}

/// A removal that is never called off waits for as long as a budget refuses.
pub fn removal_remedy(snapshot: &Snapshot, node: &str, reason: RemovalReason) -> String {
    let usual = remedies::for_removal(reason);
    let evicts_nothing = matches!(reason, RemovalReason::ServerGone | RemovalReason::Left);
    match snapshot.refusing_budget(node) {
        Some(_) if !reason.is_optional() && !evicts_nothing => {
            format!("{} {usual}", remedies::for_staying(KeepReason::DisruptionBudget))
        }
        _ => usual.into(),
    }
}

fn of_machine(snapshot: &Snapshot, plan: &Plan, machine: &Machine) -> Vec<String> {
    let mut facts = Vec::new();
    let spec = &machine.spec;
    if let Some(server) = &spec.server {
        facts
            .push(format!("it is a {} in {}, at {} a month", server.server_type, server.location, server.monthly_cost));
        for earlier in &server.rescaled_from {
            facts.push(format!("it was a {} until {}", earlier.server_type, day_and_clock(earlier.until.0)));
        }
        if let Some(purpose) = &server.bought_for {
            let parts = [&purpose.reason, &purpose.detail].into_iter().chain(&purpose.workloads);
            let parts: Vec<_> = parts.filter(|part| !part.is_empty()).map(String::as_str).collect();
            facts.push(format!("it was bought for: {}", parts.join(", ")));
        }
    }
    if let Some(record) = ServerRecord::of(machine) {
        let cost = record.billed_in_all(snapshot.now);
        facts.push(format!("it has been billed since {}, {cost} so far", day_and_clock(record.created)));
    }
    let reporter = if machine.in_cluster_api().is_some() { "" } else { "its agent: " };
    facts.push(format!("{reporter}{}", last_report(machine)));
    if let Some(own) = snapshot.cluster.pools.get(&spec.pool) {
        if plan.statuses.get(&spec.pool).is_some_and(|it| it.outdated.iter().any(|name| name == machine.name())) {
            facts.push("its pool lists it as outdated".into());
        }
        facts.push(pool::in_short(snapshot, plan, &spec.pool, own));
    }
    facts
}

fn of_node(snapshot: &Snapshot, name: &str, node: &Node) -> Vec<String> {
    let mut asked = Resources::default();
    snapshot.pods_on(name).for_each(|named| asked.add(&named.pod.needs.requests));
    let room = &node.allocatable;
    let mut facts = vec![
        format!(
            "its Node is {}{}",
            if node.ready { "Ready" } else { "not Ready" },
            if node.cordoned { ", and cordoned" } else { "" }
        ),
        format!(
            "its pods ask for {} of {}, and {} of {}",
            cores_text(asked.cpu),
            cores_text(room.cpu),
            bytes_text(asked.memory),
            bytes_text(room.memory)
        ),
    ];
    let pods = snapshot.pods_to_drain(name);
    facts.push(match pods.len() {
        0 => "a drain would evict no pod".into(),
        count => format!(
            "a drain would evict {}: {}",
            counted(count, "pod"),
            some_of(pods.iter().map(|it| it.name), NAMED_PODS)
        ),
    });
    facts.extend(node.taints.iter().map(|taint| format!("it has the taint {taint}")));
    facts
}
