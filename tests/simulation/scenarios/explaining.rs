//! What the scaler says about waiting pods, and what it learns from them.

use muster_simulation::{Ailment, Host, Json, SCALER, Simulation, hours, manifest, minutes};
use serde_json::json;

fn add_surprising_taint(host: &mut Host) {
    host.own_taints.push(json!({"key": "surprise", "value": "yes", "effect": "NoSchedule"}));
}

fn break_runtime(host: &mut Host) {
    host.ailment = Some(Ailment::RuntimeDown);
    host.is_cured_by_reset = false;
}

/// One pod, for which servers are prepared like this.
fn with_a_pod(prepare: fn(&mut Host)) -> Simulation {
    let sim = Simulation::start();
    sim.before_boot(prepare);
    sim.apply(manifest::pool("workers", ""));
    sim.apply(manifest::replica_set("web", 1, "1", ""));
    sim.until("a server has registered", || sim.list("nodes").len() == 2);
    sim
}

#[test]
fn a_reason_that_still_holds_stays_visible_although_events_expire() {
    let sim = Simulation::start();
    sim.apply(manifest::pool("workers", ""));
    sim.apply(manifest::pod("giant", "64", ""));
    sim.event("giant", "TooLarge");
    for _ in 0..150 {
        sim.advance(minutes(1));
        let events = sim.events("giant");
        assert!((1..=4).contains(&events.len()) && events.iter().all(|event| event.reason == "TooLarge"), "{events:?}");
    }
}

#[test]
fn a_server_that_did_not_take_its_pod_is_not_bought_again_at_once() {
    // The image gives its nodes a taint that the pool does not mention.
    let sim = with_a_pod(add_surprising_taint);
    let message = sim.event(sim.pods("web")[0].name(), "RefusedBefore");
    assert!(message.contains("surprise"), "{message}");
    let useless = sim.servers().remove(0).name;

    // The pause outlives a restart, and covers the next replica.
    sim.start_scaler(SCALER);
    sim.scale("web", 2);
    for pod in sim.until("there are two pods", || Some(sim.pods("web")).filter(|pods| pods.len() == 2)) {
        sim.event(pod.name(), "RefusedBefore");
    }
    sim.advance(minutes(1));
    assert_eq!(sim.orders().len(), 1);

    sim.before_boot(|_| {});
    sim.patch("nodepools", "workers", "spec: {max: 9}");
    sim.within(minutes(2), "editing the pool ends the pause", || sim.pods("web").iter().all(Json::is_ready));
    sim.gone(&useless);
}

#[test]
fn one_bad_node_does_not_bar_a_workload_from_its_pool_for_long() {
    for fault in [break_runtime, add_surprising_taint] {
        let sim = with_a_pod(fault);
        sim.before_boot(|_| {});
        sim.within(minutes(30), "the pod runs", || sim.pods("web")[0].is_ready());
        assert_eq!(sim.orders().len(), 2);
    }
}

#[test]
fn the_pause_after_a_server_that_was_bought_in_vain_starts_at_minutes_and_grows() {
    let sim = with_a_pod(add_surprising_taint);
    sim.advance(hours(4));
    let pauses: Vec<_> = sim.orders().windows(2).map(|pair| pair[1].at.duration_since(pair[0].at).as_mins()).collect();
    assert!((2..=6).contains(&pauses.len()) && pauses[0] <= 30, "{pauses:?}");
    assert!(pauses.is_sorted_by(|earlier, later| earlier < later), "{pauses:?}");
}

#[test]
fn a_bad_node_beside_a_good_one_pauses_nothing() {
    let sim = with_a_pod(|_| {});
    sim.running("web", 1);
    sim.before_boot(add_surprising_taint);
    sim.scale("web", 2);
    sim.until("the bad server has registered", || sim.list("nodes").len() == 3);
    sim.before_boot(|_| {});
    sim.within(minutes(4), "both pods run", || sim.pods("web").iter().all(Json::is_ready));
    assert_eq!(sim.orders().len(), 3);

    sim.settled::<2>("workers");
    sim.until("it is forgotten", || sim.pool("workers")["status"]["refusals"].items().is_empty());
}
