//! Deletes what has lost its owner or its node, and what has expired.

use std::{collections::BTreeMap, time::Duration};

use crate::{
    api::resource_of,
    clock::{self, seconds},
    json::Json,
    world::World,
};

/// An owner of any other kind is never missed.
const OWNERS: [&str; 4] = ["DaemonSet", "Machine", "Node", "ReplicaSet"];
/// How long Kubernetes leaves the pods of a Node that it does not find.
const QUARANTINE: Duration = seconds(40);

pub fn collect(world: &mut World) {
    let store = &mut world.api.store;
    store.forget_the_old();
    for resource in ["leases", "pods", "secrets"] {
        for object in store.all(resource) {
            let owner = &object["metadata"]["ownerReferences"][0];
            let (kind, name) = (owner["kind"].text(), owner["name"].text());
            if !OWNERS.contains(&kind) {
                continue;
            }
            let in_namespace = format!("{}/{name}", object["metadata"]["namespace"].text());
            let found = store.get(resource_of(kind), if resource == "pods" { &in_namespace } else { name });
            if found.is_none_or(|found| owner["uid"] != found.uid()) {
                store.delete(resource, &object.key());
            }
        }
    }
    let mut missing = BTreeMap::new();
    for pod in store.all("pods") {
        if !pod.node().is_empty() && store.get("nodes", pod.node()).is_none() {
            let since = world.missing_nodes.get(pod.node()).copied().unwrap_or_else(clock::now);
            missing.insert(pod.node().to_owned(), since);
            if clock::since(since) >= QUARANTINE {
                store.remove("pods", &pod.key());
            }
        }
    }
    world.missing_nodes = missing;
}
