//! Pods that no drain keeps away, that only one type holds, or that nothing brings back, and data on a node's own disk.

use fastrand::Rng;
use muster_shared::keys;

use crate::{clock, json::Json, manifest, simulation::Simulation, world::CONTROL_PLANE};

const APPS: [&str; 2] = ["sticky", "big"];
const ONE_OFF: &str = "once-";

fn in_pool_a(more: &str) -> String {
    format!("spec: {{nodeSelector: {{{}: a}}, {more}}}", keys::POOL)
}

pub fn set_up(sim: &Simulation) {
    sim.apply(manifest::replica_set("sticky", 0, "200m", &in_pool_a("tolerations: [{operator: Exists}]")));
    sim.apply(manifest::replica_set("big", 0, "3", &in_pool_a("")));
}

pub fn mishap(sim: &Simulation, random: &mut Rng) {
    let name = format!("{ONE_OFF}{}", clock::now().as_millisecond());
    let node = random.choice(sim.list("nodes")).filter(|node| node.name() != CONTROL_PLANE);
    match (random.u8(..16), node) {
        (0 | 1, _) => sim.scale("sticky", random.usize(0..4)),
        (2, _) => sim.scale("big", random.usize(0..2)),
        (3 | 4, _) => sim.apply(manifest::pod_of("Job", &name, "500m", &in_pool_a(""))),
        (5, _) => sim.apply(manifest::pod(&name, "100m", &in_pool_a(""))),
        (6 | 7, _) => finish_one_off_pods(sim),
        (8, Some(node)) => {
            sim.apply(manifest::local_volume(&name, node.name()));
            sim.world.lock().edited_at.insert(name, clock::now());
        }
        _ => {}
    }
}

/// Takes back all that would rightly keep a pod waiting or a server idle.
pub fn tidy_up(sim: &Simulation) {
    APPS.into_iter().for_each(|app| sim.scale(app, 0));
    for resource in ["pods", "persistentvolumes"] {
        for object in sim.list(resource).iter().filter(|object| object.name().starts_with(ONE_OFF)) {
            sim.delete(resource, object.name());
        }
    }
}

fn finish_one_off_pods(sim: &Simulation) {
    for pod in sim.list("pods").iter().filter(|pod| pod.name().starts_with(ONE_OFF) && pod.is_ready()) {
        sim.patch("pods", pod.name(), "status: {phase: Succeeded, conditions: []}");
    }
}
