//! Only the machine that was meant goes.

use std::time::Duration;

use muster_cluster_api::{DELETE_MACHINE, DEPLOYMENTS, MACHINES, PAUSED, TEMPLATES};
use muster_simulation::{
    Ailment, Json, SCALER, Simulation,
    api::{Fault, Request},
    hours, manifest, minutes, seconds,
};

use super::setup::{BOTH, PROMPT, annotate, busy_and_idle, has_mark, is_scale, start};
use crate::setup::{is_open, place, set_min};

#[test]
fn no_fault_between_the_two_writes_takes_another_machine() {
    let is_mark = |request: &Request| request.resource == MACHINES && request.is_write();
    for at in [is_mark, is_scale] {
        for fault in [Fault::LoseAnswer, Fault::KillSender, Fault::Conflict, Fault::ArriveLate(seconds(45))] {
            let (sim, busy, _) = busy_and_idle();
            let mut once = Some(fault);
            sim.disturb_api(move |request| once.take_if(|_| at(request)));
            set_min(&sim, 0);
            sim.until("the count is lowered", || {
                if !sim.scaler_runs() {
                    sim.start_scaler(SCALER);
                }
                sim.replicas("small") == 1
            });
            sim.advance(minutes(5));
            assert_eq!((sim.scaled("small"), sim.counts_written("small")), ([busy], vec![2, 1]), "{fault:?}");
        }
    }
}

#[test]
fn a_machine_whose_record_cannot_be_read_is_not_taken_in_again_and_so_stays() {
    let (sim, _, idle) = busy_and_idle();
    let records = sim.list("machines");
    let record = records.iter().find(|it| it["spec"]["server"]["clusterAPI"]["node"] == idle).unwrap();
    sim.patch("machines", record.name(), "spec: {inProject: perhaps}");
    set_min(&sim, 0);
    sim.advance(minutes(30));
    assert_eq!((sim.list("machines").len(), sim.replicas("small")), (2, 2));

    sim.patch("machines", record.name(), "spec: {inProject: null}");
    sim.until("it goes once it is corrected", || sim.replicas("small") == 1);
}

#[test]
fn a_mark_that_no_lower_count_followed_is_taken_off_before_the_node_opens_again() {
    let (sim, _, idle) = busy_and_idle();
    sim.disturb_api(|request| is_scale(request).then_some(Fault::Hang));
    set_min(&sim, 0);
    sim.until("it is marked", || has_mark(&sim));
    sim.kill_scaler();
    sim.stop_faults();
    sim.patch("nodepools", "workers", "spec: {paused: true}");
    sim.start_scaler(SCALER);
    sim.within(minutes(3), "it is open again", || is_open(&sim.node(&idle)));
    assert!(!has_mark(&sim));
    assert_eq!(sim.replicas("small"), 2);
}

#[test]
fn a_person_who_lowers_the_count_between_the_writes_is_not_followed_by_a_second_lowering() {
    let (sim, busy, _) = busy_and_idle();
    sim.disturb_api(|request| is_scale(request).then_some(Fault::ArriveLate(seconds(5))));
    set_min(&sim, 0);
    sim.until("it is marked", || has_mark(&sim));
    sim.advance(seconds(2));
    sim.set_replicas("small", 1);
    sim.advance(minutes(10));
    assert_eq!((sim.scaled("small"), sim.counts_written("small")), ([busy], vec![2]));
}

/// The count is 1, and its MachineSet still has 2.
fn paused_just_after_lowering() -> (Simulation, String, String) {
    let (sim, busy, idle) = busy_and_idle();
    sim.disturb_api(|request| is_scale(request).then_some(Fault::Hang));
    set_min(&sim, 0);
    sim.until("it is marked", || has_mark(&sim));
    sim.kill_scaler();
    sim.stop_faults();
    sim.set_replicas("small", 1);
    annotate(&sim, "small", &format!("{PAUSED}: ''"));
    (sim, busy, idle)
}

fn delete_marked(sim: &Simulation) {
    let marked = sim.machines_of("small").into_iter().find(|it| it.annotation(DELETE_MACHINE).is_some()).unwrap();
    sim.delete(MACHINES, &marked.key());
    sim.until("it is gone", || sim.get(MACHINES, &marked.key()).is_none());
}

#[test]
fn the_successor_of_a_marked_machine_that_is_deleted_in_a_pause_goes_in_its_place() {
    for scaler_is_away in [seconds(0), minutes(5)] {
        let (sim, busy, _) = paused_just_after_lowering();
        delete_marked(&sim);
        sim.advance(scaler_is_away);
        sim.start_scaler(SCALER);
        for _ in 0..2 {
            sim.within(minutes(1), "the successor is marked", || has_mark(&sim));
            sim.advance(minutes(10));
            let closed: Vec<_> = sim.list("nodes").into_iter().filter(|node| node.is_cordoned()).collect();
            assert!(closed.len() == 1 && closed[0].name() != busy);
            assert_eq!(sim.list("machines").len(), 2);
            delete_marked(&sim);
        }
        sim.advance(minutes(10));
        annotate(&sim, "small", &format!("{PAUSED}: null"));
        sim.advance(minutes(5));
        assert_eq!((sim.scaled("small"), sim.counts_written("small")), ([busy], vec![2]));
    }
}

#[test]
fn a_successor_is_marked_although_the_pause_is_seen_after_the_deletion() {
    let (sim, busy, _) = busy_and_idle();
    sim.lag(DEPLOYMENTS, seconds(30));
    set_min(&sim, 0);
    sim.until("it is marked", || has_mark(&sim));
    while sim.replicas("small") == 2 {
        sim.advance(Duration::from_millis(10));
    }
    annotate(&sim, "small", &format!("{PAUSED}: ''"));
    delete_marked(&sim);
    sim.within(minutes(1), "the successor is marked", || has_mark(&sim));
    sim.advance(minutes(5));
    annotate(&sim, "small", &format!("{PAUSED}: null"));
    assert_eq!(sim.scaled("small"), [busy]);
}

#[test]
fn nothing_is_marked_in_a_pause_for_a_count_that_a_person_has_lowered() {
    let (sim, _, idle) = busy_and_idle();
    annotate(&sim, "small", &format!("{PAUSED}: ''"));
    sim.set_replicas("small", 1);
    sim.advance(minutes(5));
    sim.delete(MACHINES, &sim.machines_of("small")[1].key());
    sim.until("it is gone", || sim.get("nodes", &idle).is_none());
    sim.advance(minutes(10));
    assert!(!has_mark(&sim) && sim.list("nodes").iter().all(|node| !node.is_cordoned()));
    assert_eq!((sim.machines_of("small").len(), sim.list("machines").len()), (2, 2));
}

#[test]
fn a_rollout_undoes_a_drain_and_still_lets_the_pool_grow() {
    let (sim, busy, idle) = busy_and_idle();
    place(&sim, "db", &idle, Some("StatefulSet"), "");
    sim.apply(manifest::budget("db", "minAvailable: 1"));
    sim.delete("machines", sim.machine_of_node(&idle).name());
    sim.until("it is being drained", || sim.node(&idle).is_cordoned());

    sim.before_boot(|host| host.boot_takes = Some(minutes(10)));
    sim.roll_out("small");
    assert!(sim.event(&idle, "RollingOut").contains("its Machine was deleted, but"));
    sim.within(seconds(10), "the drain is undone", || is_open(&sim.node(&idle)));
    sim.delete("poddisruptionbudgets", "db");
    let written = sim.counts_written("small");
    sim.apply(manifest::replica_set("web", 4, "1700m", ""));
    sim.advance(minutes(5));
    assert!(sim.get("nodes", &busy).is_some() && sim.get("nodes", &idle).is_some());
    assert_eq!(sim.counts_written("small")[written.len()..], [written.last().unwrap() + 1]);
}

#[test]
fn somebody_elses_mark_stops_removals() {
    let (sim, _, idle) = busy_and_idle();
    let mark = format!("metadata: {{annotations: {{{DELETE_MACHINE}: 'yes'}}}}");
    sim.patch(MACHINES, &sim.machines_of("small")[0].key(), &mark);
    set_min(&sim, 0);
    assert!(sim.event(&idle, "UnsafeToRemove").contains("could go in its place"));
    sim.advance(hours(1));
    assert!(has_mark(&sim) && sim.replicas("small") == 2);
}

#[test]
fn nodes_without_a_provider_id_or_a_machine_stop_nothing() {
    let sim = start("{name: small}", "");
    sim.add_node("stray", "spec: {unschedulable: true}");
    sim.patch(TEMPLATES, "prod/small", "spec: {template: {spec: {withoutProviderID: true}}}");
    sim.apply(manifest::replica_set("web", 2, "1500m", ""));
    let pods = sim.running("web", 2);
    sim.advance(minutes(30));
    assert_eq!((sim.pods("web"), sim.counts_written("small").last()), (pods, Some(&2)));
    sim.scale("web", 0);
    sim.scaled::<0>("small");
    assert_eq!(sim.list("nodes").len(), 2);
}

#[test]
fn a_machine_whose_node_has_another_provider_id_is_never_taken_for_one_that_did_not_join() {
    let sim = Simulation::start();
    sim.add_machine_deployment("small", 2);
    sim.before_boot(|host| host.boot_takes = None);
    sim.set_replicas("small", 1);
    let machine = sim.until("it has a Machine", || sim.machines_of("small").pop());
    sim.patch(MACHINES, &machine.key(), "spec: {providerID: 'linode://123'}");
    sim.add_node(machine.name(), &format!("spec: {{providerID: 'k3s://{}'}}", machine.name()));
    sim.apply(manifest::cluster_api_pool("workers", "{name: small}", PROMPT));
    sim.advance(hours(1));
    assert!(sim.counts_written("small").is_empty() && !has_mark(&sim));
    let own = sim.list("machines").remove(0);
    assert!(sim.event(own.name(), "UnsafeToRemove").contains("has the providerID k3s://"));
}

#[test]
fn a_paused_pool_can_be_deleted_since_no_server_goes_by_that() {
    let (sim, ..) = busy_and_idle();
    sim.patch("nodepools", "workers", "spec: {paused: true}");
    sim.delete("nodepools", "workers");
    sim.until("the pool is gone", || sim.get("nodepools", "workers").is_none());
    assert_eq!((sim.replicas("small"), sim.list("nodes").len()), (2, 3));
}

#[test]
fn another_clusters_machines_are_never_taken_for_ones_that_did_not_join() {
    let sim = Simulation::start();
    sim.add_machine_deployment("small", 2);
    sim.before_boot(|host| host.boot_takes = None);
    sim.set_replicas("small", 1);
    let machine = sim.until("it has a Machine", || sim.machines_of("small").pop());
    sim.patch(MACHINES, &machine.key(), "status: {nodeRef: {name: far-away}}");
    sim.apply(manifest::cluster_api_pool("workers", "{name: small}", PROMPT));
    sim.apply(manifest::replica_set("web", 3, "1500m", ""));
    assert!(sim.pool_reports("workers", "MachineDeploymentUnusable").contains("far-away"));
    sim.advance(hours(1));
    assert!(sim.counts_written("small").is_empty() && !has_mark(&sim));
}

#[test]
fn a_dear_machine_makes_way_and_a_dead_one_is_replaced() {
    let sim = Simulation::start();
    sim.add_machine_deployment("small", 2);
    sim.add_machine_deployment("large", 8);
    sim.set_replicas("large", 1);
    sim.apply(manifest::replica_set("web", 2, "500m", ""));
    sim.running("web", 2);
    sim.apply(manifest::cluster_api_pool("workers", BOTH, PROMPT));
    sim.until("the large one has gone", || sim.machines_of("large").is_empty());
    let [first] = sim.scaled("small");
    sim.running("web", 2);

    sim.wreck(&first, Ailment::Hung);
    sim.until("the dead one has gone", || sim.get("nodes", &first).is_none());
    sim.running("web", 2);
    sim.scaled::<1>("small");
}

#[test]
fn deleting_the_pool_or_an_entry_leaves_the_machine_deployment_as_it_is() {
    for change in ["metadata: {}", "spec: {clusterAPI: {machineDeployments: [{name: large}]}}"] {
        let (sim, busy, idle) = busy_and_idle();
        sim.apply(manifest::budget("resident", "minAvailable: 1"));
        sim.delete("machines", sim.machine_of_node(&busy).name());
        sim.until("it is being drained", || sim.node(&busy).is_cordoned());
        let written = sim.counts_written("small");
        sim.patch("nodepools", "workers", change);
        if change.starts_with("metadata") {
            sim.delete("nodepools", "workers");
            sim.until("the pool is gone", || sim.get("nodepools", "workers").is_none());
        }
        sim.advance(minutes(30));
        assert!(sim.list("machines").iter().all(|it| it["spec"]["server"]["serverType"] != "small"));
        assert_eq!(sim.counts_written("small"), written);
        for node in [busy, idle].map(|name| sim.node(&name)) {
            assert!(is_open(&node) && node["spec"]["taints"].items().is_empty(), "{node}");
        }
    }
}

#[test]
fn two_machines_of_one_machine_that_is_not_shown_do_not_fight_over_its_node() {
    let (sim, _, idle) = busy_and_idle();
    let is_its = |machine: &serde_json::Value| machine["spec"]["server"]["clusterAPI"]["node"] == idle;
    let mut twin = sim.list("machines").into_iter().find(is_its).unwrap();
    sim.kill_scaler();
    twin["metadata"] = serde_json::json!({"name": "twin"});
    twin["spec"]["server"]["clusterAPI"]["machine"] = "unheard-of".into();
    let own = sim.list("machines").into_iter().find(is_its).unwrap();
    let removal = format!("{{reason: Requested, since: '{0}', drainedAt: '{0}'}}", own["spec"]["readyAt"].text());
    let spec = format!("state: Draining, removal: {removal}, server: {{clusterAPI: {{machine: unheard-of}}}}");
    sim.patch("machines", own.name(), &format!("spec: {{{spec}}}"));
    sim.apply(twin);
    sim.start_scaler(SCALER);
    sim.advance(minutes(2));
    assert!(sim.audit().iter().filter(|write| write.request.resource == "nodes").count() < 20);
}

#[test]
fn a_deletion_that_cluster_api_does_not_finish_is_warned_of() {
    let (sim, _, idle) = busy_and_idle();
    let machine = sim.machines_of("small").remove(1);
    let hook = "pre-terminate.delete.hook.machine.cluster.x-k8s.io/backup: any";
    sim.patch(MACHINES, &machine.key(), &format!("metadata: {{annotations: {{{hook}}}}}"));
    set_min(&sim, 0);
    sim.advance(minutes(20));
    assert!(sim.event(&idle, "DeletionBlocked").contains("see that Machine's conditions"));
}

#[test]
fn machines_that_are_moved_to_another_management_cluster_keep_their_records() {
    let (sim, busy, idle) = busy_and_idle();
    let records = || [&busy, &idle].map(|node| sim.machine_of_node(node).uid().to_owned());
    let before = records();
    for machine in sim.list(MACHINES) {
        sim.patch(MACHINES, &machine.key(), &format!("metadata: {{uid: moved-{}}}", machine.uid()));
    }
    sim.advance(minutes(5));
    assert_eq!((sim.list("machines").len(), records()), (2, before));
    set_min(&sim, 0);
    assert_eq!(sim.scaled("small"), [busy]);
}

#[test]
fn the_report_forgets_a_machine_that_is_gone() {
    let (sim, ..) = busy_and_idle();
    let idle = sim.machines_of("small")[1].name().to_owned();
    let is_reported = || sim.list("scalerreports")[0].to_string().contains(&format!("\"{idle}\":"));
    sim.until("it is in the report", is_reported);
    set_min(&sim, 0);
    sim.scaled::<1>("small");
    sim.until("it has left the report", || !is_reported());
}
