//! Pods that come every few minutes, and end within seconds.

use muster_simulation::{Simulation, manifest, minutes, seconds};

use crate::setup::{set_min, with_workers};

/// One run every five minutes for an hour, on `node` for as long as that takes pods.
fn run_for_an_hour(sim: &Simulation, node: &str, cpu: &str) {
    for run in 0..12 {
        let name = format!("report-{}", 30_000_000 + run * 5);
        let is_open = sim.get("machines", node).is_some_and(|machine| machine["spec"]["removal"].is_null());
        let place = if is_open { format!("spec: {{nodeName: {node}}}") } else { String::new() };
        sim.apply(manifest::pod_of("Job", &name, cpu, &place));
        sim.advance(seconds(20));
        sim.delete("pods", &name);
        sim.advance(minutes(5) - seconds(20));
    }
}

#[test]
fn they_do_not_keep_an_unneeded_server() {
    let (sim, [node]) = with_workers();
    sim.add_node("static", "");
    set_min(&sim, 0);
    run_for_an_hour(&sim, &node, "10m");
    assert!(sim.servers().is_empty() && sim.evictions().is_empty());
}

#[test]
fn they_do_not_keep_a_dear_server() {
    let sim = Simulation::start();
    sim.apply(manifest::pool("workers", "hetzner: {serverTypes: [ccx33]}"));
    sim.apply(manifest::replica_set("web", 2, "500m", ""));
    sim.running("web", 2);
    let dear = sim.servers().remove(0).name;
    sim.patch("nodepools", "workers", "spec: {hetzner: {serverTypes: [ccx33, cx23]}}");
    run_for_an_hour(&sim, &dear, "10m");
    assert!(sim.server(&dear).is_none());
}

#[test]
fn they_buy_no_spare_room_unless_they_last() {
    let sim = Simulation::start();
    sim.apply(manifest::pool("workers", "spare: {cpu: 1500m}"));
    let [node] = sim.settled("workers");
    run_for_an_hour(&sim, &node, "1");
    assert_eq!(sim.orders().len(), 1);

    sim.apply(manifest::pod_of("Job", "backup-30000100", "1", &format!("spec: {{nodeName: {node}}}")));
    sim.within(seconds(130), "the room is bought", || sim.orders().len() == 2);
}

#[test]
fn a_run_that_lasts_is_left_to_finish() {
    let (sim, [node]) = with_workers();
    sim.add_node("static", "");
    set_min(&sim, 0);
    sim.advance(minutes(49));
    sim.apply(manifest::pod_of("Job", "backup-30000100", "10m", &format!("spec: {{nodeName: {node}}}")));
    sim.advance(minutes(120));
    assert!(sim.deleted().is_empty() && sim.evictions().is_empty());
    assert!(sim.machine(&node)["spec"]["abandoned"].is_null(), "a removal was begun");
}
