//! Edits that break things: objects that the scaler cannot read, a profile that is missing, and rollouts that fail.

use fastrand::Rng;
use muster_shared::keys;
use serde_json::Value;

use crate::{
    cluster::{NEVER_READY, STOP_SECONDS},
    json::Json,
    manifest,
    simulation::Simulation,
};

/// Its pods take longer to stop than a drain may last.
const SLOW: &str = "slow";

pub fn set_up(sim: &Simulation) {
    let metadata = format!("metadata: {{annotations: {{{STOP_SECONDS}: '170'}}}}");
    let spec = format!("spec: {{nodeSelector: {{{}: a}}, terminationGracePeriodSeconds: 200}}", keys::POOL);
    sim.apply(manifest::replica_set(SLOW, 1, "100m", &format!("{metadata}, {spec}")));
}

pub fn mishap(sim: &Simulation, random: &mut Rng) {
    let (pool, machine) = (random.choice(sim.list("nodepools")), random.choice(sim.list("machines")));
    let app = random.choice(sim.list("replicasets")).unwrap();
    // Their names are drawn from the system's randomness, so no choice may go by those.
    let ticket = sim.list("secrets").into_iter().max_by_key(|ticket| ticket.uid().to_owned());
    match (random.u8(..20), pool, machine, ticket) {
        (0, Some(pool), ..) => sim.patch("nodepools", pool.name(), "spec: {weight: heavy}"),
        (1 | 2, _, Some(machine), _) if can_be_counted_without(sim, &machine) => {
            sim.patch("machines", machine.name(), "spec: {inProject: perhaps}");
        }
        (3, Some(pool), ..) if pool["spec"]["hetzner"].is_object() => {
            sim.patch("nodepools", pool.name(), "spec: {node: {profile: missing}}");
        }
        (4, .., Some(ticket)) => sim.delete("secrets", &ticket.key()),
        (5, ..) => sim.list("histories").iter().for_each(|history| sim.delete("histories", &history.key())),
        (6 | 7, ..) => sim.patch("replicasets", app.name(), &format!("spec: {{template: {{{}}}}}", never_ready("''"))),
        (8 | 9, ..) => sim.scale(SLOW, random.usize(0..4)),
        (10..14, ..) => tidy_up(sim),
        _ => {}
    }
}

/// Without its Machine, only a listing of its labels ties a server to its pool. An order on its way has none.
fn can_be_counted_without(sim: &Simulation, machine: &Value) -> bool {
    let purchase = &machine["spec"]["server"];
    let is_labelled = sim.server(machine.name()).is_some_and(|server| !server.labels.is_empty());
    purchase.is_null() || purchase["clusterAPI"].is_object() || (is_labelled && purchase["id"].is_number())
}

pub fn tidy_up(sim: &Simulation) {
    for pool in sim.list("nodepools") {
        sim.patch("nodepools", pool.name(), "spec: {weight: null}");
        if pool["spec"]["node"]["profile"] == "missing" {
            sim.patch("nodepools", pool.name(), "spec: {node: {profile: null}}");
        }
    }
    for machine in sim.list("machines").iter().filter(|machine| is_unreadable(machine)) {
        sim.patch("machines", machine.name(), "spec: {inProject: null}");
    }
    for app in sim.list("replicasets") {
        sim.patch("replicasets", app.name(), &format!("spec: {{template: {{{}}}}}", never_ready("null")));
    }
    for pod in sim.list("pods").iter().filter(|pod| pod.annotation(NEVER_READY).is_some()) {
        sim.patch("pods", pod.name(), &never_ready("null"));
    }
}

pub fn is_unreadable(machine: &Value) -> bool {
    machine["spec"]["inProject"] == "perhaps"
}

fn never_ready(value: &str) -> String {
    format!("metadata: {{annotations: {{{NEVER_READY}: {value}}}}}")
}
