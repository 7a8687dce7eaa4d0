//! A count is raised once for each need, and machines that do not come are given up.

use muster_cluster_api::{DEPLOYMENTS, MACHINES, PAUSED, TEMPLATES};
use muster_simulation::{Json, SCALER, Simulation, api::Fault, hours, manifest, minutes, seconds};
use serde_json::json;

use super::setup::{BOTH, annotate, busy_and_idle, is_scale, start};
use crate::setup::{apply_tight, is_open, tight_runs};

#[test]
fn pods_land_as_planned_on_the_cheapest_mix_which_goes_back_to_zero() {
    let sim = start(BOTH, "");
    sim.apply(manifest::replica_set("web", 5, "1800m", ""));
    sim.running("web", 5);
    assert_eq!((sim.counts_written("small"), sim.counts_written("large")), (vec![1], vec![1]));
    sim.scale("web", 0);
    sim.nothing_left();
    assert_eq!((sim.replicas("small"), sim.replicas("large"), sim.list(MACHINES).len()), (0, 0, 0));
    assert!(!sim.list("histories").is_empty());
}

#[test]
fn a_new_node_is_held_for_its_pods_while_it_starts() {
    let sim = start("{name: small}", "");
    apply_tight(&sim);
    tight_runs(&sim);
    assert_eq!(sim.counts_written("small").last(), Some(&4));
}

#[test]
fn a_node_that_its_template_holds_gets_its_planned_pods_however_late_it_is_seen() {
    let sim = start("{name: small}", "");
    let mut boot = 30;
    sim.before_boot(move |host| {
        boot += 3;
        host.boot_takes = Some(seconds(boot));
        host.own_taints.push(json!({"key": "muster.k3s/held", "effect": "NoSchedule"}));
    });
    annotate(&sim, "small", "capacity.cluster-autoscaler.kubernetes.io/taints: 'muster.k3s/held:NoSchedule'");
    sim.lag("nodes", seconds(10));
    apply_tight(&sim);
    tight_runs(&sim);
    assert_eq!(sim.counts_written("small").last(), Some(&4));

    // Nothing is held for a lone pod, or for a machine that somebody else has asked for.
    sim.apply(manifest::replica_set("lone", 1, "1500m", ""));
    assert!(!sim.running("lone", 1)[0]["spec"]["tolerations"].to_string().contains("held"));
    sim.set_replicas("small", 6);
    sim.scaled::<6>("small");
    sim.within(seconds(15), "no node is held", || sim.list("nodes").iter().all(is_open));
}

#[test]
fn no_fault_of_the_write_makes_it_grow_twice() {
    for fault in [Fault::LoseAnswer, Fault::KillSender, Fault::Conflict, Fault::ArriveLate(seconds(45))] {
        let sim = start("{name: small}", "");
        sim.lag(DEPLOYMENTS, seconds(20));
        sim.lag(MACHINES, seconds(5));
        let mut once = Some(fault);
        sim.disturb_api(move |request| once.take_if(|_| is_scale(request)));
        sim.apply(manifest::replica_set("web", 3, "1500m", ""));
        sim.advance(seconds(15));
        if !sim.scaler_runs() {
            sim.start_scaler(SCALER);
        }
        sim.running("web", 3);
        sim.advance(minutes(3));
        assert_eq!(sim.counts_written("small").into_iter().max(), Some(3), "{fault:?}");
    }
}

#[test]
fn a_machine_that_a_health_check_replaces_is_awaited_and_taken_in() {
    let sim = start("{name: small}", "");
    sim.apply(manifest::replica_set("web", 2, "1500m", ""));
    let before: [_; 2] = sim.scaled("small");
    sim.running("web", 2);
    sim.delete(MACHINES, &sim.machines_of("small")[0].key());
    sim.advance(minutes(5));
    sim.running("web", 2);
    assert_ne!(sim.scaled("small"), before);
    assert_eq!((sim.counts_written("small").last(), sim.evictions().len()), (Some(&2), 0));
}

#[test]
fn machines_that_fail_are_given_up_at_once_and_the_next_offer_is_tried() {
    let sim = start("{name: small, monthlyCost: 24}, {name: large, monthlyCost: 200}", "");
    sim.patch(TEMPLATES, "prod/small", "spec: {template: {spec: {failure: out of stock}}}");
    sim.apply(manifest::replica_set("web", 4, "1500m", ""));
    sim.within(minutes(3), "the pods run", || sim.pods("web").iter().filter(|pod| pod.is_ready()).count() == 4);
    assert!(sim.event("workers", "NeverJoined").contains("out of stock"));
    assert_eq!((sim.scaled::<0>("small").len(), sim.replicas("large")), (0, 1));
}

fn where_only_large_machines_boot() -> Simulation {
    let sim = start(BOTH, "");
    sim.before_boot(|host| {
        host.boot_takes = host.boot_takes.filter(|_| host.lab_machine.as_ref().unwrap().starts_with("large"))
    });
    sim
}

#[test]
fn a_machine_that_gets_no_node_is_given_up_by_the_join_deadline() {
    let sim = where_only_large_machines_boot();
    sim.apply(manifest::replica_set("web", 1, "1500m", ""));
    sim.advance(minutes(14));
    assert_eq!((sim.replicas("small"), sim.replicas("large")), (1, 0));
    sim.within(minutes(3), "the pod runs", || sim.pods("web")[0].is_ready());
    assert_eq!(sim.counts_written("small"), [1, 0]);
}

#[test]
fn a_health_check_that_is_quicker_than_the_join_deadline_does_not_put_it_off() {
    let sim = where_only_large_machines_boot();
    sim.apply(manifest::replica_set("web", 2, "1500m", ""));
    for _ in 0..2 {
        sim.advance(minutes(10));
        assert_eq!((sim.machines_of("small").len(), sim.replicas("large")), (2, 0));
        sim.machines_of("small").iter().for_each(|machine| sim.delete(MACHINES, &machine.key()));
    }
    sim.within(minutes(4), "the pods run", || sim.pods("web").iter().filter(|pod| pod.is_ready()).count() == 2);
    sim.scaled::<0>("small");
}

#[test]
fn a_count_that_makes_no_machine_holds_no_pod_up_for_good() {
    let sim = start(BOTH, "");
    sim.delete(TEMPLATES, "prod/small");
    sim.apply(manifest::replica_set("web", 1, "1500m", ""));
    sim.within(minutes(18), "the pod runs", || sim.pods("web").iter().any(|pod| pod.is_ready()));
    sim.advance(hours(1));
    assert_eq!((sim.counts_written("small"), sim.counts_written("large")), (vec![1], vec![1]));
}

#[test]
fn what_a_paused_cluster_owes_holds_no_pod_up_for_good() {
    let sim = start(BOTH, "");
    sim.delete(TEMPLATES, "prod/small");
    sim.set_replicas("small", 1);
    annotate(&sim, "small", &format!("{PAUSED}: ''"));
    sim.apply(manifest::replica_set("web", 1, "1500m", ""));
    sim.within(minutes(18), "the pod runs", || sim.pods("web").iter().any(|pod| pod.is_ready()));
    assert_eq!((sim.counts_written("small"), sim.counts_written("large")), (vec![], vec![1]));
}

#[test]
fn a_deletion_that_hangs_does_not_make_it_grow_twice() {
    let (sim, busy, _) = busy_and_idle();
    sim.apply(manifest::budget("resident", "minAvailable: 1"));
    let written = sim.counts_written("small");
    sim.delete(MACHINES, &sim.machines_of("small")[0].key());
    sim.apply(manifest::replica_set("web", 2, "1500m", ""));
    sim.advance(hours(1));
    assert!(sim.get("nodes", &busy).is_some());
    assert_eq!(sim.counts_written("small"), written);
    assert!(sim.pool_reports("workers", "MachineDeploymentUnusable").contains("holds up the deletion"));
}

#[test]
fn a_verification_takes_no_replica_that_somebody_else_has_asked_for() {
    let sim = start("{name: small}", "min: 1");
    sim.scaled::<1>("small");
    sim.delete(TEMPLATES, "prod/small");
    sim.set_replicas("small", 2);
    sim.advance(seconds(5));
    let until = muster_simulation::now() + minutes(30);
    sim.patch("nodepools", "workers", &format!("metadata: {{annotations: {{muster.k3s/verify-until: '{until:.0}'}}}}"));
    sim.until("it has a replica of its own", || sim.replicas("small") == 3);
}
