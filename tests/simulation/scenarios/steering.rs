//! Pods land where they were planned, and still land when that cannot be arranged.

use muster_model::Settings;
use muster_simulation::{
    Json, SCALER, Simulation,
    api::{Fault, Verb},
    manifest, minutes, seconds,
};

use crate::setup::{apply_tight, is_open, tight_runs};

/// Its servers come one after the other, so the first could be filled with light pods alone.
fn with_waiting_pods(settings: Settings) -> Simulation {
    let sim = Simulation::start_with(0, settings);
    let mut boot = 30;
    sim.before_boot(move |host| {
        boot += 3;
        host.boot_takes = Some(seconds(boot));
    });
    apply_tight(&sim);
    sim.advance(seconds(2));
    sim
}

fn pod_patches(sim: &Simulation) -> usize {
    sim.audit().iter().filter(|write| write.request.resource == "pods" && write.request.verb == Verb::Patch).count()
}

#[test]
fn steering_buys_what_was_planned_where_the_scheduler_alone_needs_more() {
    let [steered, unsteered] = [true, false].map(|steering| {
        let sim = with_waiting_pods(Settings { steering, ..Settings::default() });
        sim.apply(manifest::pool("workers", ""));
        tight_runs(&sim);
        sim.within(seconds(3), "no node is held", || sim.list("nodes").iter().all(is_open));
        (sim.orders().len(), pod_patches(&sim))
    });
    assert_eq!(steered, (4, 12));
    assert!(unsteered.0 > 4 && unsteered.1 == 0, "{unsteered:?}");
}

#[test]
fn a_lone_pod_is_not_patched_and_its_node_is_not_held() {
    let sim = Simulation::start();
    sim.apply(manifest::pool("workers", ""));
    sim.apply(manifest::replica_set("web", 1, "1", ""));
    let node = sim.running("web", 1)[0].node().to_owned();
    assert_eq!(pod_patches(&sim), 0);
    assert!(sim.machine(&node)["spec"]["node"]["startupTaints"].is_null());
}

#[test]
fn planned_pods_land_while_the_scaler_is_down() {
    let sim = with_waiting_pods(Settings::default());
    sim.apply(manifest::pool("workers", ""));
    sim.until("every server knows its address", || {
        let machines = sim.list("machines");
        machines.len() == 4 && machines.iter().all(|it| it["spec"]["privateNetwork"]["address"].is_string())
    });
    sim.kill_scaler();
    tight_runs(&sim);
    assert_eq!(sim.list("nodes").iter().filter(|node| !is_open(node)).count(), 4);

    sim.start_scaler(SCALER);
    sim.within(seconds(5), "the nodes are released", || sim.list("nodes").iter().all(is_open));
}

#[test]
fn without_the_right_to_patch_pods_nothing_is_held_and_the_pool_says_so() {
    for fault in [Fault::Refuse(403), Fault::Refuse(503), Fault::Hang] {
        let sim = with_waiting_pods(Settings::default());
        sim.disturb_api(move |request| (request.resource == "pods" && request.verb == Verb::Patch).then_some(fault));
        sim.apply(manifest::pool("workers", ""));
        sim.within(seconds(20), "the pool warns", || {
            sim.pool("workers")["status"]["warnings"].to_string().contains("NoSteering")
        });
        sim.within(minutes(4), "every pod runs", || sim.list("pods").iter().all(Json::is_ready));
        assert!(sim.list("machines").iter().all(|machine| machine["spec"]["node"]["startupTaints"].is_null()));
    }
}

#[test]
fn a_node_is_not_held_for_pods_that_have_gone_and_its_room_buys_nothing() {
    let sim = with_waiting_pods(Settings::default());
    sim.apply(manifest::pool("workers", ""));
    sim.until("the servers are ordered", || sim.servers().len() == 4);
    sim.scale("solid", 0);
    sim.apply(manifest::replica_set("late", 4, "1", ""));
    sim.running("late", 4);
    sim.running("light", 8);
    sim.within(seconds(3), "no node is held", || sim.list("nodes").iter().all(is_open));
    assert_eq!(sim.orders().len(), 4);
}
