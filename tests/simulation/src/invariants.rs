//! What Muster must never do. Each request is judged as it arrives, by the API server's and Hetzner's own records.

use muster_shared::{keys, resources::Labels};
use serde_json::Value;

use crate::{
    api::{Request, Verb},
    cloud::{Act, Server},
    json::Json,
    world::{SCALER, World},
};

/// `max` may be quoted, and a budget is in whole units.
pub fn limit(field: &Value) -> Option<u64> {
    field.as_u64().or_else(|| field.as_str()?.parse().ok())
}

/// Called once the server exists.
pub fn check_purchase(world: &mut World, server: &Server) {
    let name = server.labels.get(keys::POOL).cloned().unwrap_or_default();
    let Some(pool) = world.api.store.get("nodepools", &name).filter(|_| world.is_ours(&server.labels)) else {
        return world.violate(format!("{} was bought without the labels of this cluster and of a pool", server.name));
    };
    let prices: Vec<_> = world.bought_for(&name).map(Server::cents).collect();
    if limit(&pool["spec"]["max"]).is_some_and(|max| prices.len() as u64 > max) {
        world.violate(format!("pool {name} is over its max"));
    }
    if limit(&pool["spec"]["monthlyBudget"]).is_some_and(|budget| prices.iter().sum::<u64>() > budget * 100) {
        world.violate(format!("pool {name} is over its budget"));
    }
}

pub fn check_act(world: &mut World, id: i64, act: Act) {
    let Some(server) = world.cloud.servers.get(&id).cloned() else { return };
    let name = &server.name;
    if !world.is_ours(&server.labels) {
        return world.violate(format!("{act:?} was done to the foreign server {name}"));
    }
    if !matches!(act, Act::Delete | Act::PowerOff) {
        return;
    }
    let Some(machine) = world.api.store.get("machines", name) else {
        return world.violate(format!("{act:?} was done to {name}, which has no Machine"));
    };
    if let Some(pod) = world.workloads_on(name).iter().find(|pod| !came_back(pod, &machine)) {
        world.violate(format!("{act:?} was done to {name} under {}, which had not been evicted", pod.key()));
    }
    if let Some(reason) = reason_to_keep(world, &server, &machine).filter(|_| !machine.is_deleting()) {
        world.violate(format!("{act:?} was done to {name}, although {reason} and nobody asked"));
    }
}

/// No drain can keep a pod away that tolerates the cordon. A scenario checks that its budget holds.
fn came_back(pod: &Value, machine: &Value) -> bool {
    let cordon = serde_json::json!({"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"});
    let began = machine["spec"]["removal"]["since"].time();
    pod.toleration(&cordon).is_some() && began.is_some() && pod["metadata"]["creationTimestamp"].time() > began
}

fn reason_to_keep(world: &World, server: &Server, machine: &Value) -> Option<&'static str> {
    machine["spec"]["joinedAt"].as_str()?;
    let pool = world.api.store.get("nodepools", machine["spec"]["pool"].text()).filter(|pool| !pool.is_deleting());
    let is_it = |member: &Value| member["name"] == machine["spec"]["member"];
    if pool.is_some_and(|pool| pool["spec"]["members"].items().iter().any(is_it)) {
        Some("it is a member")
    } else if !server.is_on && !server.is_off_on_request {
        Some("a person powered it off")
    } else {
        None
    }
}

pub fn check_new_group(world: &mut World, name: &str, labels: &Labels) {
    if !world.is_ours(labels) {
        world.violate(format!("the placement group {name} was made without this cluster's labels"));
    }
}

pub fn check_group_deletion(world: &mut World, id: i64) {
    if let Some(group) = world.cloud.groups.iter().find(|group| group.id == id && !world.is_ours(&group.labels)) {
        world.violate(format!("the foreign placement group {} was deleted", group.name));
    }
}

pub fn check_write(world: &mut World, request: &Request) {
    if !request.is_write() || !request.user.starts_with(SCALER) {
        return;
    }
    let name = &request.name;
    match (request.resource.as_str(), request.verb) {
        ("nodes", Verb::Delete) => {
            let only = &request.body["preconditions"]["uid"];
            let is_hit = |uid: &String| only.is_null() || only == uid;
            let mut hosts = world.hosts.iter().filter(|host| host.name == *name && world.node_of(host).is_some());
            let server = hosts.find(|host| host.node_uid.as_ref().is_some_and(is_hit)).and_then(|host| host.server);
            if server.is_some_and(|id| world.cloud.servers.contains_key(&id)) {
                world.violate(format!("the Node {name} was deleted before its server"));
            }
        }
        ("pods", Verb::Patch) if request.body.items().iter().all(is_toleration) => {}
        ("pods", _) if !request.is_eviction() => world.violate(format!("{request}, which is no eviction")),
        ("poddisruptionbudgets", _) => world.violate(format!("{request} overrides a budget")),
        _ => {}
    }
}

fn is_toleration(operation: &Value) -> bool {
    operation["op"] == "add" && operation["path"].text().starts_with("/spec/tolerations")
}
