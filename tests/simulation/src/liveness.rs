//! What Muster must bring about once faults stop. Each function names something that is still amiss.

use muster_cluster_api::{DELETE_MACHINE, DEPLOYMENTS, MACHINES, PAUSED};
use muster_shared::keys;
use serde_json::Value;

use crate::{
    cloud::{Server, catalog},
    invariants::limit,
    json::Json,
    simulation::Simulation,
    world::CONTROL_PLANE,
};

/// Holds although people leave broken whatever they broke.
pub fn unattended(sim: &Simulation) -> Option<String> {
    let is_placeable =
        |pod: &&Value| pod.node().is_empty() && !is_full(sim, pod["spec"]["nodeSelector"][keys::POOL].text());
    if let Some(pod) = sim.list("pods").iter().find(is_placeable) {
        return Some(format!("{} waits, although its pool may grow", pod.name()));
    }
    let wasted = sim.servers().into_iter().find(|server| !is_useful(sim, server) && !is_reported(sim, server))?;
    Some(format!("{} is billed, but is neither useful nor reported", wasted.name))
}

/// Holds once people have undone what only they can undo.
pub fn at_peace(sim: &Simulation) -> Option<String> {
    let servers = sim.servers();
    if let Some(server) = servers.iter().find(|server| !is_useful(sim, server)) {
        return Some(format!("{} is billed, but is not useful", server.name));
    }
    let replicas = sim.list(MACHINES);
    if let Some(fault) = replicas.iter().find_map(|machine| why_amiss(sim, machine)) {
        return Some(fault);
    }
    let (machines, nodes) = (sim.list("machines"), sim.list("nodes"));
    let has_server = |object: &Value| {
        let (name, tie) = (object.name(), &object["spec"]["server"]["clusterAPI"]["machine"]);
        let is_joined = machines.iter().any(|it| it.name() == name && it["spec"]["server"].is_null());
        name == CONTROL_PLANE
            || is_joined
            || servers.iter().any(|server| server.name == name)
            || replicas.iter().any(|it| it["status"]["nodeRef"]["name"] == name || *tie == it.name())
    };
    if let Some(object) = machines.iter().chain(&nodes).find(|object| !has_server(object)) {
        return Some(format!("the {} {} has no server", object["kind"].text(), object.name()));
    }
    if let Some(machine) =
        machines.iter().find(|machine| machine["spec"]["removal"].is_object() || machine.is_deleting())
    {
        return Some(format!("{} is still being removed", machine.name()));
    }
    if let Some(node) = nodes.iter().find(|node| is_closed(node)) {
        return Some(format!("{} stays, but is still closed to pods or to load balancers", node.name()));
    }
    if let Some(pod) = sim.list("pods").iter().find(|pod| pod.annotation(keys::RELEASED_FROM).is_some()) {
        return Some(format!("{} is still released from its ReplicaSet", pod.name()));
    }
    if let Some(ticket) = sim.list("secrets").first() {
        return Some(format!("the ticket {} is still valid", ticket.name()));
    }
    for member in sim.list("nodepools").iter().flat_map(|pool| pool["spec"]["members"].items()) {
        let count = machines.iter().filter(|machine| machine["spec"]["member"] == member["name"]).count();
        if count != 1 {
            return Some(format!("the member {} has {count} Machines", member["name"].text()));
        }
    }
    let runs = |pod: &&Value| pod.is_ready() && !pod.is_deleting();
    let lacks_pods = |set: &Value| set["spec"]["replicas"] != sim.pods(set.name()).iter().filter(runs).count();
    sim.list("replicasets").into_iter().find(lacks_pods).map(|set| format!("not every pod of {} runs", set.name()))
}

fn is_closed(node: &Value) -> bool {
    let is_tainted = [keys::HELD, "ToBeDeletedByClusterAutoscaler"].iter().any(|key| node.taint(key).is_some());
    let is_excluded = node.label("node.kubernetes.io/exclude-from-external-load-balancers").is_some();
    is_tainted || is_excluded || node.is_cordoned()
}

/// For one of Cluster API's Machines.
fn why_amiss(sim: &Simulation, machine: &Value) -> Option<String> {
    let node = machine["status"]["nodeRef"]["name"].text();
    let claims =
        sim.list("machines").into_iter().filter(|it| it["spec"]["server"]["clusterAPI"]["machine"] == machine.name());
    let fault = if machine.annotation(DELETE_MACHINE).is_some() {
        "is still marked"
    } else if node.is_empty() || sim.world.lock().workloads_on(node).is_empty() {
        "is billed, but is not useful"
    } else if claims.count() != 1 {
        "does not have exactly one of Muster's Machines"
    } else {
        return None;
    };
    Some(format!("{} {fault}", machine.name()))
}

/// Whether it may not buy even its cheapest type.
pub fn is_full(sim: &Simulation, pool: &str) -> bool {
    let prices: Vec<_> = sim.world.lock().bought_for(pool).map(Server::cents).collect();
    if sim.pool(pool).is_deleting() || sim.world.lock().is_at_max_servers() {
        return true;
    }
    let spec = &sim.pool(pool)["spec"];
    if spec["clusterAPI"].is_object() {
        let is_paused = sim.list(DEPLOYMENTS).iter().any(|deployment| deployment.annotation(PAUSED).is_some());
        return is_paused || limit(&spec["max"]) <= Some(sim.list(MACHINES).len() as u64);
    }
    let (types, location) = (spec["hetzner"]["serverTypes"].items(), spec["hetzner"]["locations"][0].text());
    let cheapest = types.iter().filter_map(|name| catalog::cents(name.text(), location)).min().unwrap();
    limit(&spec["max"]).is_some_and(|max| (prices.len() + working_joined_machines(sim, pool)) as u64 >= max)
        || limit(&spec["monthlyBudget"]).is_some_and(|budget| prices.iter().sum::<u64>() + cheapest > budget * 100)
}

fn working_joined_machines(sim: &Simulation, pool: &str) -> usize {
    let counts = |machine: &&Value| {
        let is_ready = sim.get("nodes", machine.name()).is_some_and(|node| node.is_ready());
        machine["spec"]["pool"] == pool && machine["spec"]["server"].is_null() && is_ready
    };
    sim.list("machines").iter().filter(counts).count()
}

/// It works, and runs a workload or is a member.
fn is_useful(sim: &Simulation, server: &Server) -> bool {
    let world = sim.world.lock();
    let host = world.hosts.iter().find(|host| host.server == Some(server.id) && host.runs_pods());
    let is_ready = host.and_then(|host| world.node_of(host)).is_some_and(|node| node.is_ready());
    let Some(machine) = world.api.store.get("machines", &server.name) else { return false };
    is_ready && (machine["spec"]["member"].is_string() || !world.workloads_on(&server.name).is_empty())
}

/// A person is warned about it by name. That it waits for a timer is no report.
fn is_reported(sim: &Simulation, server: &Server) -> bool {
    let has_event = sim.events(&server.name).last().is_some_and(|last| last.is_warning || last.reason == "PoweredOff");
    let status = &sim.pool(&server.labels[keys::POOL])["status"];
    let failing = status["conditions"].items().iter().filter(|condition| condition["status"] == "False");
    let mut complaints = failing.map(|condition| &condition["message"]).chain(status["warnings"].items());
    has_event || complaints.any(|complaint| complaint.text().contains(&server.name))
}
