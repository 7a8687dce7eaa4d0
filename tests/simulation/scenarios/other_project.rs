//! The scaler is given a token for another project, to which every server looks deleted.

use std::time::Duration;

use muster_simulation::{
    Ailment, SCALER, Simulation,
    cloud::{self, Operation},
    manifest, minutes, now, seconds,
};

use crate::setup::{set_min, with_workers};

#[test]
fn a_deleted_machine_with_a_dead_node_waits_for_the_right_token_to_take_its_server_along() {
    let (sim, [dead, alive]) = with_workers();
    sim.wreck(&dead, Ailment::Hung);
    sim.advance(minutes(2));
    sim.cloud(|project| project.has_other_token = true);
    sim.delete("machines", &dead);
    sim.delete("machines", &alive);
    sim.advance(minutes(31));
    assert!(sim.events(&dead).last().unwrap().message.contains("the token is for the right project"));

    sim.cloud(|project| project.has_other_token = false);
    sim.gone(&dead);
}

#[test]
fn an_order_whose_answer_was_lost_is_not_given_up_for_a_search_in_another_project() {
    let (sim, [_]) = with_workers();
    sim.disturb_cloud(|operation| operation.is_order().then_some(cloud::Fault::ArriveLate(seconds(5))));
    sim.before_boot(|host| host.boot_takes = None);
    set_min(&sim, 2);
    sim.advance(seconds(3));
    sim.kill_scaler();
    sim.cloud(|project| project.has_other_token = true);
    sim.start_scaler(SCALER);
    sim.advance(minutes(10));
    assert_eq!((sim.servers().len(), sim.list("machines").len()), (2, 2));
}

#[test]
fn a_new_node_stays_although_its_lease_has_yet_to_be_seen() {
    let sim = Simulation::start();
    sim.lag("leases", seconds(30));
    sim.apply(manifest::pool("workers", "min: 1"));
    sim.until("it has a Node", || sim.list("nodes").len() == 2);
    sim.cloud(|project| project.has_other_token = true);
    sim.patch("nodepools", "workers", "spec: {max: 3}");
    sim.advance(minutes(10));
    assert_eq!((sim.list("nodes").len(), sim.list("machines").len()), (2, 1));
}

#[test]
fn what_the_other_project_lacked_is_asked_for_again_with_the_right_token() {
    let (sim, [dead, _]) = with_workers();
    sim.patch("nodepools", "workers", "spec: {repair: {enabled: false}}");
    sim.wreck(&dead, Ailment::Hung);
    sim.cloud(|project| project.has_other_token = true);
    sim.advance(minutes(5));

    let row = sim.servers().iter().position(|server| server.name == dead).unwrap();
    sim.disturb_cloud(move |operation| (*operation == Operation::ListServers).then_some(cloud::Fault::SkipRow(row)));
    sim.cloud(|project| project.has_other_token = false);
    sim.advance(minutes(5));
    assert!(sim.get("machines", &dead).is_some() && sim.get("nodes", &dead).is_some());
}

#[test]
fn a_late_answer_to_the_right_token_does_not_vouch_for_the_other() {
    let (sim, [dead, _]) = with_workers();
    sim.wreck(&dead, Ailment::Hung);
    sim.advance(minutes(2));
    sim.disturb_cloud(|operation| operation.is_order().then_some(cloud::Fault::AnswerLate(seconds(10))));
    set_min(&sim, 3);
    sim.until("it has ordered", || sim.servers().len() == 3);

    // The edit brings a listing just before the answer, so that no other is due when that comes.
    let answered_at = sim.orders().last().unwrap().at + seconds(10);
    sim.advance(answered_at.duration_since(now()).unsigned_abs() - Duration::from_millis(700));
    sim.cloud(|project| project.has_other_token = true);
    set_min(&sim, 2);
    sim.advance(minutes(2));
    assert_eq!(sim.list("machines").len(), 3);
}

#[test]
fn a_ready_node_stays_although_its_lease_seems_to_have_lapsed() {
    let (sim, names) = with_workers::<2>();
    sim.cloud(|project| project.has_other_token = true);
    sim.lag("leases", seconds(35));
    sim.advance(minutes(10));
    assert!(names.iter().all(|name| sim.get("machines", name).is_some() && sim.get("nodes", name).is_some()));
}

#[test]
fn an_answer_to_a_token_that_was_changed_and_changed_back_meanwhile_is_not_believed() {
    let (sim, [dead, _]) = with_workers();
    sim.patch("nodepools", "workers", "spec: {repair: {enabled: false}}");
    sim.wreck(&dead, Ailment::Hung);
    sim.advance(minutes(2));

    // A slow listing misses the dead server, and the question that follows it goes to the other project.
    let row = sim.servers().iter().position(|server| server.name == dead).unwrap();
    let mut skip = Some(cloud::Fault::SkipRow(row));
    sim.disturb_cloud(move |operation| match operation {
        Operation::ListServers => skip.take(),
        Operation::ReadServer { .. } => Some(cloud::Fault::AnswerLate(seconds(10))),
        _ => None,
    });
    let calls = || sim.cloud(|project| project.ledger.len());
    let before = calls();
    while calls() == before {
        sim.advance(Duration::from_millis(10));
    }
    sim.cloud(|project| project.has_other_token = true);
    sim.advance(seconds(5));
    sim.cloud(|project| project.has_other_token = false);
    sim.advance(minutes(5));
    assert_eq!((sim.servers().len(), sim.list("machines").len()), (2, 2));
    assert!(sim.get("machines", &dead).is_some_and(|machine| machine["spec"]["removal"].is_null()));
}

#[test]
fn a_living_node_shows_the_wrong_token_even_if_its_machine_cannot_be_read() {
    let (sim, [dead, alive]) = with_workers();
    sim.patch("nodepools", "workers", "spec: {repair: {enabled: false}}");
    sim.wreck(&dead, Ailment::Hung);
    sim.patch("machines", &alive, "spec: {inProject: perhaps}");
    sim.advance(minutes(2));
    sim.cloud(|project| project.has_other_token = true);
    sim.advance(minutes(5));
    assert!(sim.get("machines", &dead).is_some() && sim.get("nodes", &dead).is_some());
}
