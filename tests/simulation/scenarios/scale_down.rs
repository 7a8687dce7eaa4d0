//! Which servers go back, and when.

use std::time::Duration;

use muster_simulation::{Json, SCALER, Simulation, api::Fault, hours, manifest, minutes, now, seconds, since};
use serde_json::json;

use crate::setup::{place, set_min, with_workers};

const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";

/// Its idle servers go in the same paid hour.
fn with_workers_that_go_together<const N: usize>() -> (Simulation, [String; N]) {
    let (sim, nodes) = with_workers();
    sim.patch("nodepools", "workers", "spec: {scaleDown: {maxAtOnce: 100%}}");
    sim.add_node("static", "");
    (sim, nodes)
}

#[test]
fn a_kept_node_names_the_pod_that_keeps_it() {
    let (sim, nodes) = with_workers_that_go_together::<7>();
    let keepers = [
        ("bare", None, "", "NoController"),
        ("backup", Some("Job"), "", "RunningJob"),
        ("cache", Some("Operator"), &format!("{SAFE_TO_EVICT}: 'false'"), "DoNotDisrupt"),
        ("training", Some("Operator"), "karpenter.sh/do-not-disrupt: 'true'", "DoNotDisrupt"),
        ("last-replica", Some("InstanceManager"), "", "DisruptionBudget"),
    ];
    for ((pod, owner, annotations, _), node) in keepers.iter().zip(&nodes) {
        place(&sim, pod, node, *owner, annotations);
    }
    // Longhorn guards an instance manager with a budget only while it holds a volume's last replica.
    sim.apply(manifest::budget("last-replica", "minAvailable: 1"));
    place(&sim, "idle-manager", &nodes[5], Some("InstanceManager"), "");
    place(&sim, "consenting", &nodes[6], None, &format!("{SAFE_TO_EVICT}: 'true'"));

    set_min(&sim, 0);
    for ((pod, .., reason), node) in keepers.iter().zip(&nodes) {
        let message = sim.event(node, reason);
        assert!(message.contains(pod), "{reason}: {message}");
    }
    assert_eq!(sim.settled::<5>("workers"), nodes[..5]);
    let mut evicted: Vec<_> = sim.evictions().into_iter().map(|eviction| eviction.request.name).collect();
    evicted.sort();
    assert_eq!(evicted, ["consenting", "idle-manager"]);

    // A person may remove any machine. This one has no agent, so the scaler does the draining.
    sim.host(&nodes[0], |host| host.has_agent = false);
    sim.delete("machines", &nodes[0]);
    sim.patch("pods", "backup", "status: {phase: Succeeded}");
    assert_eq!(sim.settled::<3>("workers"), nodes[2..5]);
    assert_eq!(sim.evictions().iter().find(|it| it.request.name == "bare").unwrap().request.user, SCALER);
}

#[test]
fn data_in_a_host_path_and_a_run_once_pod_keep_their_nodes_unless_marked_safe_to_evict() {
    let (sim, nodes) = with_workers_that_go_together::<7>();
    let with_host_path = |name: &str, kind: &str, is_read_only: bool| {
        let volume = format!("{{name: own, hostPath: {{path: /srv/{name}, type: {kind}}}}}");
        let mut pod = manifest::pod_of("Operator", name, "100m", &format!("spec: {{volumes: [{volume}]}}"));
        pod["spec"]["containers"][0]["volumeMounts"] =
            json!([{"name": "own", "mountPath": "/own", "readOnly": is_read_only}]);
        pod
    };
    let run_once = |name: &str| manifest::pod_of("TaskRun", name, "100m", "spec: {restartPolicy: Never}");
    let mut pods = [
        with_host_path("writer", "DirectoryOrCreate", false),
        run_once("build"),
        with_host_path("reader", "Directory", true),
        with_host_path("socket", "Socket", false),
        with_host_path("device", "CharDevice", false),
        with_host_path("safe-writer", "DirectoryOrCreate", false),
        run_once("safe-build"),
    ];
    pods[5..].iter_mut().for_each(|pod| pod["metadata"]["annotations"] = json!({SAFE_TO_EVICT: "true"}));
    for (mut pod, node) in pods.into_iter().zip(&nodes) {
        pod["spec"]["nodeName"] = json!(node);
        sim.apply(pod);
    }

    set_min(&sim, 0);
    sim.advance(minutes(70));
    let left: Vec<_> = sim.list("machines").iter().map(|machine| machine.name().to_owned()).collect();
    assert_eq!(left, nodes[..2]);
    for (pod, node) in ["writer", "build"].into_iter().zip(&nodes) {
        assert!(sim.pods(pod)[0].is_ready());
        assert!(sim.events(node).last().unwrap().message.contains(pod), "{:?}", sim.events(node));
    }
}

#[test]
fn when_max_is_lowered_a_server_without_a_node_goes_before_healthy_ones() {
    for lost in 0..4 {
        let (sim, names) = with_workers::<4>();
        sim.delete("nodes", &names[lost]);
        sim.advance(seconds(30));
        sim.patch("nodepools", "workers", "spec: {min: 2, max: 2}");
        sim.until("two servers are left", || sim.servers().len() == 2);
        assert!(sim.server(&names[lost]).is_none(), "two healthy servers went in place of {}", names[lost]);
        sim.settled::<2>("workers");
        assert_eq!(sim.orders().len(), 4);
    }
}

#[test]
fn when_max_is_lowered_the_dead_go_first_then_the_unjoined_and_then_the_empty() {
    let (sim, [busy, empty, dead]) = with_workers();
    place(&sim, "web", &busy, Some("Operator"), "");
    sim.before_boot(|host| host.boot_takes = None);
    set_min(&sim, 4);
    let unjoined = sim.until("a fourth server is bought", || sim.servers().get(3).map(|server| server.name.clone()));
    sim.wreck(&dead, muster_simulation::Ailment::Hung);
    sim.advance(minutes(2));

    for (max, next) in [(3, &dead), (2, &unjoined), (1, &empty)] {
        sim.patch("nodepools", "workers", &format!("spec: {{min: {max}, max: {max}}}"));
        sim.until("one server goes", || sim.servers().len() == max);
        assert_eq!(sim.deleted().last().unwrap().name, *next);
    }
}

#[test]
fn a_node_that_a_person_drained_is_kept_for_a_stated_time_with_a_warning_about_its_cost() {
    let (sim, [name]) = with_workers();
    sim.patch("nodes", &name, "spec: {unschedulable: true}");
    let until = (now() + hours(1)).strftime("%H:%M").to_string();
    set_min(&sim, 0);
    sim.advance(minutes(59));
    assert!(sim.machine(&name)["spec"]["removal"].is_null());
    let event = sim.events(&name).pop().unwrap();
    assert_eq!(event.reason, "Cordoned");
    assert!(event.is_warning && event.message.contains(&until) && event.message.contains("5.99"), "{event:?}");
    sim.gone(&name);
}

#[test]
fn an_idle_server_serves_out_its_paid_hour() {
    let sim = Simulation::start();
    sim.apply(manifest::pool("workers", ""));
    sim.apply(manifest::replica_set("web", 1, "1", ""));
    let name = sim.running("web", 1)[0].node().to_owned();
    let bought = sim.server(&name).unwrap().created;
    let at = |age: Duration| sim.advance(age - since(bought));
    let is_kept_for_its_hour = || sim.events(&name).last().is_some_and(|event| event.reason == "PaidHour");

    at(minutes(12));
    sim.scale("web", 0);
    at(minutes(40));
    assert!(is_kept_for_its_hour());
    sim.scale("web", 1);
    assert_eq!(sim.running("web", 1)[0].node(), name);

    // It was busy at the end of its first hour, so the second is paid for too.
    at(minutes(61));
    sim.scale("web", 0);
    at(minutes(60 + 49));
    assert!(is_kept_for_its_hour() && sim.machine(&name)["spec"]["removal"].is_null());
    sim.within(minutes(9), "it goes before a third hour begins", || sim.servers().is_empty());
    sim.nothing_left();
    assert_eq!(sim.orders().len(), 1);
}

#[test]
fn a_cheaper_replacement_is_ready_before_the_drain_begins() {
    let sim = Simulation::start();
    sim.apply(manifest::pool("workers", "hetzner: {serverTypes: [cx23, cx53]}"));
    sim.apply(manifest::replica_set("batch", 1, "14", ""));
    let large = sim.running("batch", 1)[0].node().to_owned();
    sim.apply(manifest::replica_set("web", 2, "500m", ""));
    sim.running("web", 2);

    sim.before_boot(|host| host.boot_takes = Some(minutes(4)));
    sim.scale("batch", 0);
    let small = sim.until("a replacement is bought", || sim.servers().get(1).map(|server| server.name.clone()));
    assert!(sim.event(&large, "AwaitingReplacement").contains("a cx23 would save 24.00 a month"));
    sim.advance(minutes(3));
    assert!(!sim.node(&large).is_cordoned() && sim.evictions().is_empty());

    sim.gone(&large);
    assert!(sim.running("web", 2).iter().all(|pod| pod.node() == small));
    assert!(sim.host(&small, |host| host.ready_at).unwrap() < sim.evictions()[0].at);
    sim.event(&small, "PodsDoNotFit");
    sim.advance(hours(1));
    let bought: Vec<_> = sim.deleted().into_iter().chain(sim.servers()).map(|server| server.server_type).collect();
    assert_eq!((bought, sim.orders().len()), (vec!["cx53".into(), "cx23".into()], 2));
}

#[test]
fn machines_that_wait_their_turn_over_a_limit_do_not_trade_places() {
    let (sim, [_, _, _, _]) = with_workers();
    // The first removal gets no further than its taint, and holds up the next.
    sim.disturb_api(|request| {
        let is_the_scalers = request.user.starts_with(SCALER) && request.is_write();
        (is_the_scalers && request.resource == "nodes").then_some(Fault::Refuse(503))
    });
    sim.patch("nodepools", "workers", "spec: {min: 0, max: 2, scaleDown: {maxAtOnce: 1}}");
    sim.advance(minutes(1));

    let saves = || sim.audit().iter().filter(|write| write.request.resource == "machines").count();
    let before = saves();
    sim.advance(minutes(1));
    assert_eq!(saves(), before);
}
