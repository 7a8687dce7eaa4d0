//! Beginnings that several subjects share.

use muster_simulation::{Json, Simulation, manifest};
use serde_json::Value;

/// A simulation whose pool `workers` has `N` machines, which its `min` holds until [`set_min`].
pub fn with_workers<const N: usize>() -> (Simulation, [String; N]) {
    let sim = Simulation::start();
    sim.apply(manifest::pool("workers", &format!("min: {N}")));
    let names = sim.settled("workers");
    (sim, names)
}

pub fn set_min(sim: &Simulation, min: usize) {
    sim.patch("nodepools", "workers", &format!("spec: {{min: {min}}}"));
}

/// Runs a small pod on `node`, with a controller of this kind if there is one.
pub fn place(sim: &Simulation, name: &str, node: &str, owner: Option<&str>, annotations: &str) {
    let changes = format!("metadata: {{annotations: {{{annotations}}}}}, spec: {{nodeName: {node}}}");
    sim.apply(match owner {
        Some(kind) => manifest::pod_of(kind, name, "100m", &changes),
        None => manifest::pod(name, "100m", &changes),
    });
    sim.running(name, 1);
}

/// Apps that fill four cx23 exactly, one solid and two light pods on each. A scheduler left to itself needs more.
pub const TIGHT: [(&str, usize, &str); 2] = [("solid", 4, "1100m"), ("light", 8, "400m")];

pub fn apply_tight(sim: &Simulation) {
    for (app, replicas, cpu) in TIGHT {
        sim.apply(manifest::replica_set(app, replicas, cpu, ""));
    }
}

pub fn tight_runs(sim: &Simulation) {
    for (app, replicas, _) in TIGHT {
        sim.running(app, replicas);
    }
}

pub fn is_open(node: &Value) -> bool {
    node.taint("muster.k3s/held").is_none() && !node.is_cordoned()
}

pub fn none_is_being_removed(sim: &Simulation) -> bool {
    sim.list("machines").iter().all(|machine| machine["spec"]["removal"].is_null())
}
