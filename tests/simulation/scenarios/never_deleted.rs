//! What the scaler leaves alone, however idle it looks.

use muster_shared::keys;
use muster_simulation::{
    Json, SCALER, Simulation,
    api::{self, Verb},
    cloud::{self, Error, Operation},
    hours, manifest, minutes, now, seconds,
};

use crate::setup::{none_is_being_removed, set_min, with_workers};

#[test]
fn foreign_nodes_count_as_capacity_and_are_never_touched() {
    let sim = Simulation::start();
    // One claims to be in the pool, which only a Machine can make true.
    let foreign = [
        ("bare", ""),
        ("amazon", "metadata: {labels: {muster.k3s/pool: workers}}, spec: {providerID: 'aws:///eu-west-1a/i-0abc'}"),
        ("other-project", "spec: {providerID: 'hcloud://4242'}"),
    ];
    foreign.iter().for_each(|(name, node)| sim.add_node(name, node));
    sim.until("they are Ready", || sim.list("nodes").iter().all(Json::is_ready));
    sim.apply(manifest::pool("workers", ""));
    sim.apply(manifest::replica_set("web", 3, "1500m", ""));
    sim.running("web", 3);
    sim.advance(minutes(5));
    assert_eq!(sim.orders().len(), 0);

    sim.scale("web", 4);
    let pods = sim.running("web", 4);
    let [bought] = sim.settled("workers");
    // A pod on a foreign node ends, so the one on the bought server fits there.
    let ending = pods.iter().find(|pod| pod.node() == "bare").unwrap();
    sim.patch("pods", ending.name(), "metadata: {annotations: {controller.kubernetes.io/pod-deletion-cost: '-1'}}");
    sim.scale("web", 3);
    sim.gone(&bought);
    sim.running("web", 3);

    sim.scale("web", 0);
    sim.advance(minutes(80));
    let touched: Vec<_> =
        sim.audit().into_iter().filter(|it| foreign.iter().any(|(name, _)| it.request.name == *name)).collect();
    assert!(touched.is_empty(), "{touched:?}");
    assert_eq!((sim.orders().len(), sim.list("nodes").len()), (1, 4));
}

#[test]
fn protected_stateful_and_powered_off_machines_stay_until_a_person_asks() {
    let (sim, [annotated, stateful, off, plain]) = with_workers();
    sim.patch(
        "nodes",
        &annotated,
        "metadata: {annotations: {cluster-autoscaler.kubernetes.io/scale-down-disabled: 'true'}}",
    );
    sim.apply(manifest::local_volume("data", &stateful));
    sim.switch(&off, false);

    set_min(&sim, 0);
    assert!(sim.event(&annotated, "Protected").contains("scale-down-disabled"));
    assert!(sim.event(&stateful, "LocalVolumes").contains("data"));
    sim.event(&off, "PoweredOff");
    sim.gone(&plain);
    sim.patch("nodepools", "workers", "spec: {max: 0}");
    sim.advance(hours(1));
    assert!(none_is_being_removed(&sim));
    assert_eq!(sim.servers().len(), 3);

    for name in [&annotated, &stateful, &off] {
        sim.delete("machines", name);
    }
    sim.nothing_left();
}

/// Listings are a minute apart, so only the read just before the deletion can tell.
#[test]
fn a_server_that_is_powered_off_as_its_time_ends_stays() {
    for is_for_verify in [true, false] {
        let sim = Simulation::start();
        sim.apply(manifest::pool("workers", ""));
        if is_for_verify {
            let until = format!("{}: '{}'", keys::VERIFY_UNTIL, now() + seconds(200));
            sim.patch("nodepools", "workers", &format!("metadata: {{annotations: {{{until}}}}}"));
        } else {
            sim.before_boot(|host| host.boot_takes = None);
            set_min(&sim, 1);
        }
        sim.until("it has a server", || sim.list("machines").iter().any(|it| it["spec"]["server"]["id"].is_i64()));
        let server = sim.servers().remove(0);
        if !is_for_verify {
            sim.patch("machines", &server.name, &format!("status: {{stage: Connected, hetznerID: {}}}", server.id));
        }
        // A server without a Node would otherwise be gone in the same instant.
        let late = api::Fault::AnswerLate(seconds(2));
        sim.disturb_api(move |request| (request.verb == Verb::Get && request.resource == "nodes").then_some(late));
        sim.within(minutes(20), "its removal begins", || !none_is_being_removed(&sim));
        sim.switch(&server.name, false);
        sim.advance(minutes(10));
        assert!(sim.server(&server.name).is_some(), "for verify: {is_for_verify}");
        sim.event(&server.name, "PoweredOff");
    }
}

#[test]
fn a_removal_that_waits_for_delete_protection_warns_of_its_cost() {
    let (sim, [name]) = with_workers();
    sim.cloud(|project| project.named(&name).is_protected = true);
    sim.delete("machines", &name);
    assert!(sim.event(&name, "DeletionBlocked").contains("hcloud server disable-protection"));
    sim.advance(hours(2));
    let events = sim.events(&name);
    assert!(events.iter().rev().take(4).all(|event| event.is_warning), "{events:?}");

    sim.cloud(|project| project.named(&name).is_protected = false);
    sim.gone(&name);
}

#[test]
fn the_node_of_a_vanished_server_goes_only_once_its_lease_is_stale() {
    let (sim, [name]) = with_workers();

    // To a token for another project, a server that runs looks just like one that is gone.
    let id = sim.server(&name).unwrap().id;
    sim.cloud(|project| project.hidden.push(id));
    sim.event(&name, "ServerNotVisible");
    sim.advance(minutes(30));
    assert!(sim.get("nodes", &name).is_some() && sim.get("machines", &name).is_some());
    assert_eq!(sim.orders().len(), 1);

    sim.delete_server(&name);
    sim.gone(&name);
    assert_ne!(sim.settled("workers"), [name]);
}

#[test]
fn nothing_goes_while_the_cloud_cannot_be_listed() {
    let (sim, names) = with_workers::<3>();
    sim.disturb_cloud(|operation| {
        (*operation == Operation::ListServers).then_some(cloud::Fault::Refuse(Error::UNAVAILABLE))
    });
    sim.pool_reports("workers", "CloudViewStale");
    set_min(&sim, 0);
    for name in &names {
        sim.event(name, "ViewIncomplete");
    }
    for error in [Error::RATE_LIMIT, Error::UNAUTHORIZED, Error::UNAVAILABLE] {
        sim.disturb_cloud(move |_| Some(cloud::Fault::Refuse(error)));
        sim.advance(minutes(30));
        assert!(sim.pool_reports("workers", "CloudViewStale").contains(error.code));
        assert!(none_is_being_removed(&sim));
        assert_eq!(sim.settled("workers"), names);
    }

    sim.stop_faults();
    sim.nothing_left();
}

#[test]
fn busy_nodes_do_not_look_empty_to_a_scaler_that_cannot_list_pods() {
    let sim = Simulation::start();
    sim.apply(manifest::pool("workers", ""));
    sim.apply(manifest::replica_set("web", 10, "1500m", ""));
    sim.running("web", 10);
    let names = sim.settled::<10>("workers");
    sim.advance(minutes(1));

    sim.disturb_api(|request| {
        (request.resource == "pods" && request.verb == Verb::List).then_some(api::Fault::Refuse(503))
    });
    let restart = now();
    sim.start_scaler(SCALER);
    sim.advance(hours(1));
    assert!(sim.audit().iter().all(|write| write.at <= restart));
    assert!(sim.scaler_trouble(SCALER).is_some_and(|trouble| trouble.contains("Pod")));
    sim.stop_faults();
    sim.until("the scaler is ready", || sim.scaler_trouble(SCALER).is_none());
    sim.advance(minutes(15));

    for write in sim.audit().iter().filter(|write| write.at > restart) {
        let spec = &write.request.body["spec"];
        assert!(spec["unneededSince"].is_null() && spec["removal"].is_null(), "{write:?}");
        assert!(!["pods", "nodes"].contains(&write.request.resource.as_str()), "{write:?}");
    }
    assert_eq!(sim.settled("workers"), names);
}

#[test]
fn a_deletion_is_taken_back_if_a_pod_lands_while_the_server_is_being_read() {
    let (sim, [name]) = with_workers();
    sim.disturb_cloud(|it| matches!(it, Operation::ReadServer { .. }).then_some(cloud::Fault::AnswerLate(seconds(14))));
    sim.delete("machines", &name);
    sim.until("it is drained", || sim.machine(&name)["spec"]["removal"]["drainedAt"].is_string());
    sim.advance(seconds(3));
    sim.apply(manifest::budget("late", "minAvailable: 1"));
    let spec = format!("spec: {{nodeName: {name}}}");
    sim.apply(manifest::pod_of("Placer", "late", "100m", &spec));
    sim.advance(minutes(1));
    assert!(sim.server(&name).is_some() && sim.get("pods", "late").is_some());
}

#[test]
fn a_server_that_is_started_again_at_the_last_moment_is_not_deleted_under_its_volume() {
    let (sim, [name]) = with_workers();
    manifest::shared_volume("data").into_iter().for_each(|object| sim.apply(object));
    let spec =
        format!("spec: {{nodeName: {name}, volumes: [{{name: data, persistentVolumeClaim: {{claimName: data}}}}]}}");
    sim.apply(manifest::pod("db", "100m", &spec));
    sim.running("db", 1);
    sim.host(&name, |host| host.unmounts_volumes = false);
    sim.switch(&name, false);
    sim.advance(minutes(2));
    sim.delete("machines", &name);
    let drained_at = sim.until("it is drained", || sim.machine(&name)["spec"]["removal"]["drainedAt"].time());
    sim.advance(seconds(298) - muster_simulation::since(drained_at));
    sim.switch(&name, true);
    sim.gone(&name);
    assert!(!sim.deleted()[0].is_on);
}

#[test]
fn a_server_that_names_another_machine_is_taken_back_once_its_machine_is_deleted() {
    let sim = Simulation::start();
    sim.apply(manifest::pool("workers", "min: 1, max: 1"));
    let [name] = sim.settled("workers");
    sim.cloud(|project| project.named(&name).labels.insert(keys::MACHINE_UID.into(), "before-the-restore".into()));
    assert!(sim.event(&name, "NotOurs").contains(&format!("`kubectl delete mm {name}` deletes no server")));

    sim.delete("machines", &name);
    let is_ours = |machine: serde_json::Value| sim.server(&name).unwrap().labels[keys::MACHINE_UID] == machine.uid();
    sim.until("it is taken back", || sim.get("machines", &name).is_some_and(is_ours));
    assert_eq!((sim.deleted().len(), sim.orders().len()), (0, 1));
}
