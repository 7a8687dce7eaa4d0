//! Beginnings that several subjects share.

use muster_simulation::{Simulation, manifest};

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

pub fn none_is_being_removed(sim: &Simulation) -> bool {
    sim.list("machines").iter().all(|machine| machine["spec"]["removal"].is_null())
}
