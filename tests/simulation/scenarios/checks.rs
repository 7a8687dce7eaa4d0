//! Servers that fail their profile's `readyWhen`.

use muster_simulation::{Json, Simulation, cloud::Operation, hours, manifest, minutes};
use serde_json::json;

fn with_failures(count: usize, pool: &str) -> Simulation {
    let sim = Simulation::start();
    fail_next(&sim, count);
    sim.apply(manifest::pool("workers", pool));
    sim
}

/// So many servers fail, and those after them pass.
fn fail_next(sim: &Simulation, mut count: usize) {
    sim.before_boot(move |host| {
        host.own_taints.push(json!({"key": "muster.k3s/unchecked", "effect": "NoSchedule"}));
        host.ready_when = Some(if count == 0 { "Passed" } else { "Failed" });
        count = count.saturating_sub(1);
    });
}

/// Orders as `+` and deletions as `-`, in their order.
fn trade(sim: &Simulation) -> String {
    let sign = |operation: Operation| match operation {
        Operation::Order { .. } => Some('+'),
        Operation::Act { act: muster_simulation::cloud::Act::Delete, .. } => Some('-'),
        _ => None,
    };
    sim.ledger().into_iter().filter_map(|call| sign(call.operation)).collect()
}

#[test]
fn no_failed_server_is_deleted_before_one_has_passed_and_none_counts_against_the_pool() {
    for pool in ["", "min: 1"] {
        let sim = with_failures(3, pool);
        sim.apply(manifest::replica_set("web", usize::from(pool.is_empty()), "1", ""));
        let [good] = sim.settled("workers");
        sim.advance(minutes(1));
        assert!(sim.pods("web").iter().all(|pod| pod.node() == good));
        assert_eq!(trade(&sim), "++++---");
        assert!(sim.pool("workers")["status"]["joinFailures"].is_null());
        assert_eq!(sim.pool("workers")["status"]["refusals"], json!(null));
    }
}

#[test]
fn after_three_successors_the_pool_pauses_and_then_tries_without_successors() {
    let sim = with_failures(usize::MAX, "");
    sim.apply(manifest::replica_set("web", 1, "1", ""));
    sim.pool_reports("workers", "JoinsFailing");
    sim.nothing_left();
    assert_eq!(trade(&sim), "++++----");
    // Pauses of 5, 10, 20 and 40 minutes, and then of an hour.
    sim.advance(hours(2));
    assert_eq!(trade(&sim), "++++----+-+-+-+-");
    assert!(sim.pods("web")[0].node().is_empty());
}

#[test]
fn a_pool_without_room_for_a_successor_keeps_its_max_and_gives_up_too() {
    let sim = with_failures(usize::MAX, "min: 1, max: 1");
    sim.pool_reports("workers", "JoinsFailing");
    sim.nothing_left();
    assert_eq!(trade(&sim), "+-+-+-");
}

#[test]
fn a_replacement_that_fails_gets_a_successor_too_before_it_goes() {
    let sim = with_failures(0, "hetzner: {serverTypes: [cx23]}");
    sim.apply(manifest::replica_set("web", 1, "1", ""));
    let [old] = sim.settled("workers");
    fail_next(&sim, 2);
    sim.patch("nodepools", "workers", "spec: {hetzner: {serverTypes: [cx33]}}");
    sim.gone(&old);
    let [_] = sim.settled("workers");
    assert_eq!(trade(&sim), "++++---");
}

#[test]
fn a_member_that_has_failed_does_not_keep_a_new_member_from_its_place() {
    let sim = with_failures(1, "max: 3, members: [{name: first}], hetzner: {serverTypes: [cx23]}");
    sim.event("first", "ChecksFailed");
    sim.apply(manifest::replica_set("web", 2, "1500m", ""));
    sim.running("web", 2);

    sim.patch("nodepools", "workers", "spec: {members: [{name: first}, {name: second}]}");
    sim.until("the new member has a Node", || sim.get("nodes", "second").is_some());
    sim.advance(hours(1));
    assert_eq!(trade(&sim), "+++-+");
    assert!(sim.server("first").is_some());
}
