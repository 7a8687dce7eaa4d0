use anyhow::{Result, bail};
use muster_model::{Plan, Pod, Snapshot, Target, Toleration, bytes_text, cores_text, day_and_clock, extended_text};

use super::{
    answer::{Answer, State},
    matching_nodes,
    node::removal_remedy,
    pool, remedies,
};
use crate::{commands::names, table::some_of};

/// With hundreds of pools, the rest are only counted.
const MOST_POOLS: usize = 10;

/// Returns it as `namespace/name`.
pub fn find(snapshot: &Snapshot, namespace: Option<&str>, name: &str) -> Result<String> {
    let (namespace, name) = name.split_once('/').map_or((namespace, name), |(namespace, name)| (Some(namespace), name));
    let keys = snapshot.cluster.pods.keys().filter_map(|key| key.split_once('/'));
    let in_reach: Vec<_> = keys.filter(|(own, _)| namespace.is_none_or(|wanted| wanted == *own)).collect();
    let namespaces: Vec<_> = in_reach.iter().filter(|(_, own)| *own == name).map(|(namespace, _)| *namespace).collect();
    match namespaces[..] {
        [only] => Ok(format!("{only}/{name}")),
        [] => bail!(
            "{}, or it has finished. If its controller cannot make it, as under a quota, see \
             `kubectl get events -A --field-selector reason=FailedCreate`",
            names::unknown("pod", name, in_reach.iter().map(|(_, name)| name))
        ),
        _ => bail!("there is a pod {name} in {}: give --namespace", some_of(namespaces.into_iter(), 5)),
    }
}

pub fn explain(snapshot: &Snapshot, plan: &Plan, name: &str) -> Answer {
    let pod = &snapshot.cluster.pods[name];
    let mut evidence = needs(pod);
    let answer = match pod.node() {
        Some(node) => running(snapshot, plan, name, node),
        None => {
            let pools = &snapshot.cluster.pools;
            for (name, pool) in pools.iter().take(MOST_POOLS) {
                evidence.push(pool::in_short(snapshot, plan, name, pool));
                evidence.extend(pool::what_it_cannot_buy(plan, name));
            }
            evidence.extend((pools.len() > MOST_POOLS).then(|| format!("and {} more pools", pools.len() - MOST_POOLS)));
            let mut answer = waiting(plan, name);
            if let Some(unplaceable) = plan.unplaceable.iter().find(|waiting| waiting.pod == name) {
                let matches = muster_planner::matching_nodes(snapshot, &muster_lifecycle::observe(snapshot), name);
                answer.remedy = matching_nodes::remedy(&matches, unplaceable.why.reason, &answer.remedy);
                evidence.extend(matching_nodes::evidence(&matches));
            }
            answer
        }
    };
    answer.about(format!("pod/{name}"), evidence)
}

fn waiting(plan: &Plan, name: &str) -> Answer {
    if let Some(waiting) = plan.unplaceable.iter().chain(&plan.provided_for).find(|waiting| waiting.pod == name) {
        let why = &waiting.why;
        return Answer::new(State::Waits, why.reason.as_str(), &why.detail, remedies::for_waiting(why.reason));
    }
    match plan.placements.iter().find(|placement| placement.pod == name).map(|placement| &placement.on) {
        Some(Target::Create(index)) => {
            let server = &plan.create[*index];
            let weight = server.weight.map(|weight| format!(", of weight {weight},")).unwrap_or_default();
            let detail = format!(
                "the plan buys a {} in {} for it, in pool {}{weight} at {} a month",
                server.server_type, server.location, server.pool, server.monthly_cost
            );
            Answer::new(State::Waits, "ServerPlanned", detail, "It runs once that server is Ready.")
        }
        Some(Target::Node(node)) => {
            let detail = format!("there is room for it on {node}, so nothing is bought");
            Answer::new(
                State::Waits,
                "FitsNode",
                detail,
                "It runs once the scheduler has tried it. See `kubectl describe pod`.",
            )
        }
        None => {
            Answer::new(State::Waits, "Pending", "the scheduler has yet to give it up", "See `kubectl describe pod`.")
        }
    }
}

fn running(snapshot: &Snapshot, plan: &Plan, name: &str, node: &str) -> Answer {
    let machine = snapshot.machine(node).map_or(node, |machine| machine.name());
    if let Some(remove) = plan.remove.iter().find(|remove| remove.machine == machine) {
        let target =
            plan.moves.iter().find(|it| it.pod == name).map(|it| format!("; its successor is to run on {}", it.node));
        let detail = format!("{node} goes: {}{}", remove.why.detail, target.unwrap_or_default());
        return Answer::new(
            State::IsToLeaveItsNode,
            format!("{:?}", remove.why.reason),
            detail,
            removal_remedy(snapshot, node, remove.why.reason),
        );
    }
    match plan.keep.iter().find(|keep| keep.machine == machine) {
        Some(keep) => {
            let detail = format!("it is on {node}, which stays: {}", keep.why.detail);
            Answer::new(State::HasNode, keep.why.reason.as_str(), detail, remedies::for_staying(keep.why.reason))
        }
        None if !snapshot.cluster.nodes.contains_key(node) => Answer::new(
            State::HasNoNode,
            "NotManaged",
            format!("it is bound to {node}, which does not exist"),
            "Delete it, and take nodeName out of its template if that has one.",
        ),
        None => Answer::new(
            State::HasNode,
            "NotManaged",
            format!("it is on {node}, which is in no pool"),
            "Muster does not move it.",
        ),
    }
}

fn needs(pod: &Pod) -> Vec<String> {
    let (needs, requests) = (&pod.needs, &pod.needs.requests);
    let extended: String = requests
        .extended
        .iter()
        .map(|(name, amount)| format!(", {} of {name}", extended_text(name, *amount)))
        .collect();
    let mut facts = vec![format!(
        "it asks for {}, {}{extended}, at priority {}",
        cores_text(requests.cpu),
        bytes_text(requests.memory),
        pod.priority
    )];
    if !pod.owner().contains("/Pod/") {
        facts.push(format!("it belongs to {}", pod.owner()));
    }
    facts.extend(pod.created.map(|created| format!("it was made on {}", day_and_clock(created))));
    facts.extend(needs.node.iter().map(|terms| format!("it selects nodes with {terms}")));
    let tolerated = needs.tolerations.iter().filter(|it| !it.key.starts_with("node.kubernetes.io/"));
    facts.extend(tolerated.map(|toleration| format!("it tolerates {}", tolerated_taints(toleration))));
    facts.extend(needs.affinity.iter().map(|term| format!("it has required affinity by {}", term.topology_key)));
    facts.extend(
        needs.anti_affinity.iter().map(|term| format!("it has required anti-affinity by {}", term.topology_key)),
    );
    facts.extend(needs.spread.iter().map(|it| format!("it keeps maxSkew {} by {}", it.max_skew, it.term.topology_key)));
    facts.extend(pod.claims.iter().map(|claim| format!("it uses the claim {claim}")));
    facts
}

fn tolerated_taints(Toleration { key, value, effect }: &Toleration) -> String {
    let key = if key.is_empty() { "every taint" } else { key };
    let value = value.as_ref().map(|value| format!("={value}")).unwrap_or_default();
    if effect.is_empty() { format!("{key}{value}") } else { format!("{key}{value} with the effect {effect}") }
}
