//! Cluster API's controllers, and an infrastructure provider whose servers are hosts without an agent.

use muster_cluster_api::{DEPLOYMENTS, LAB_MACHINES, MACHINES, Objects, READ, UNINITIALIZED, Write};
use serde_json::{Value, json};

use super::joining;
use crate::{
    api::{self, Request},
    clock,
    host::Host,
    invariants,
    json::Json,
    world::World,
};

pub fn run(world: &mut World) {
    if world.api.store.all(DEPLOYMENTS).is_empty() {
        return;
    }
    let stored = READ.map(|resource| world.api.store.all(resource));
    let objects = Objects::new(stored.each_ref().map(|all| all.iter().map(|object| &**object).collect()));
    for write in muster_cluster_api::reconcile(&objects, world.api.store.version) {
        if let Write::Shrink(key) = &write {
            invariants::check_shrink(world, key);
        }
        let store = &mut world.api.store;
        match write {
            Write::Create(resource, object) => drop(store.create(resource, object)),
            Write::Patch(resource, key, patch) => drop(store.merge(resource, &key, &patch)),
            Write::Status(resource, key, status) => drop(store.merge(resource, &key, &json!({"status": status}))),
            Write::Delete(resource, key) => drop(store.delete(resource, &key)),
            Write::Shrink(key) => drop(store.delete(MACHINES, &key)),
            Write::Evict(key) => drop(api::evict(store, &Request::eviction(&key))),
        }
    }
}

/// The name of its Node is none that Cluster API knows.
fn host_name(server: &Value) -> String {
    format!("node-{}", server.uid().rsplit('-').next().unwrap().trim_start_matches('0'))
}

/// A LabMachine has `cores`, and may have a `failure`, or register `withoutProviderID` under its Machine's name.
pub fn provide(world: &mut World) {
    let servers = world.api.store.all(LAB_MACHINES);
    world.hosts.retain(|host| host.lab_machine.as_ref().is_none_or(|own| servers.iter().any(|it| it.name() == own)));
    for server in &servers {
        let (spec, id) = (&server["spec"], format!("lab://{}", server.uid()));
        let has_id = spec["withoutProviderID"] != true;
        if spec["failure"].is_string() {
            world.api.store.merge(LAB_MACHINES, &server.key(), &json!({"status": {"failureMessage": spec["failure"]}}));
            continue;
        }
        let Some(index) = world.hosts.iter().position(|host| host.lab_machine.as_deref() == Some(server.name())) else {
            let name = if has_id { host_name(server) } else { server.name().into() };
            let mut host = Host::new(&name, if spec["cores"] == 2 { "cx23" } else { "cx43" });
            (host.has_agent, host.started, host.lab_machine) = (false, Some(clock::now()), Some(server.name().into()));
            (world.before_boot)(&mut host);
            world.hosts.push(host);
            world.api.store.merge(
                LAB_MACHINES,
                &server.key(),
                &json!({"spec": {"providerID": id}, "status": {"ready": true}}),
            );
            continue;
        };
        if world.hosts[index].node_uid.is_none() && world.hosts[index].is_up() {
            let mut taints = world.hosts[index].own_taints.clone();
            taints.push(json!({"key": UNINITIALIZED, "effect": "NoSchedule"}));
            let spec = if has_id { json!({"providerID": id, "taints": taints}) } else { json!({}) };
            joining::register(world, index, &json!({"spec": spec}));
        }
    }
}
