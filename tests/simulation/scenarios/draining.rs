//! How a node is emptied, and by whom.

use muster_shared::keys;
use muster_simulation::{Json, SCALER, Simulation, api::Fault, cloud, hours, manifest, minutes, now, seconds, since};

use crate::setup::{place, set_min, with_workers};

const LEAVING: &str = "ToBeDeletedByClusterAutoscaler";
const NO_TRAFFIC: &str = "node.kubernetes.io/exclude-from-external-load-balancers";

/// A worker with ten pods that tolerate every taint, and a fuller node that has room for them too.
fn with_pods_that_come_back() -> (Simulation, String) {
    let sim = Simulation::start();
    sim.apply(manifest::pool("workers", "min: 1, node: {labels: {tier: work}}"));
    let [name] = sim.settled("workers");
    let spec = "spec: {nodeSelector: {tier: work}, tolerations: [{operator: Exists}]}";
    sim.apply(manifest::replica_set("web", 10, "100m", spec));
    sim.apply(manifest::budget("web", "maxUnavailable: 1"));
    sim.running("web", 10);
    sim.add_node("static", "metadata: {labels: {tier: work}}");
    sim.apply(manifest::pod("resident", "500m", "spec: {nodeName: static}"));
    (sim, name)
}

fn assert_the_drain_ends_or_names_the_toleration(sim: &Simulation, name: &str) {
    let began = now();
    while since(began) < minutes(100) {
        let serves = |node: &str| node == "static" || sim.server(node).is_some();
        let available =
            sim.pods("web").iter().filter(|pod| pod.is_ready() && !pod.is_deleting() && serves(pod.node())).count();
        assert!(available >= 9, "the budget is broken, with {available} pods available");
        let is_draining = sim.get("machines", name).is_some_and(|machine| machine["spec"]["removal"].is_object());
        sim.advance(seconds(if is_draining { 1 } else { 10 }));
    }
    let evicted = sim.evictions().iter().filter(|eviction| eviction.code == 201).count();
    assert!(evicted <= 10, "ten pods were evicted {evicted} times");
    let late = sim.evictions().iter().filter(|eviction| since(eviction.at) < minutes(20)).count();
    assert_eq!(late, 0, "it is still evicting");
    let events = sim.events(name);
    let is_explained = events.last().is_some_and(|event| event.message.contains("tolerat"));
    assert!(sim.server(name).is_none() || is_explained, "{events:?}");
}

#[test]
fn a_scale_down_does_not_chase_pods_that_tolerate_every_taint() {
    let (sim, name) = with_pods_that_come_back();
    set_min(&sim, 0);
    assert_the_drain_ends_or_names_the_toleration(&sim, &name);
}

#[test]
fn deleting_a_machine_does_not_chase_pods_that_tolerate_every_taint() {
    let (sim, name) = with_pods_that_come_back();
    sim.delete("machines", &name);
    assert_the_drain_ends_or_names_the_toleration(&sim, &name);
    assert!(!sim.evictions().is_empty());
}

#[test]
fn agent_and_scaler_never_evict_at_the_same_time() {
    let (sim, [slow, absent]) = with_workers();
    for node in [&slow, &absent] {
        place(&sim, node, node, Some("Operator"), "");
        sim.apply(manifest::budget(node, "minAvailable: 1"));
    }
    sim.host(&absent, |host| host.has_agent = false);
    sim.delete("machines", &slow);
    sim.delete("machines", &absent);
    sim.advance(minutes(3));
    sim.host(&absent, |host| host.has_agent = true);
    sim.advance(minutes(3));
    for node in [&slow, &absent] {
        sim.delete("poddisruptionbudgets", node);
        sim.gone(node);
    }

    let turns = |pod: &str| {
        let evictions = sim.evictions().into_iter().filter(|eviction| eviction.request.name == pod);
        let mut users: Vec<_> = evictions.map(|eviction| eviction.request.user).collect();
        users.dedup();
        users
    };
    let agent = format!("system:node:{slow}");
    assert!(turns(&slow) == [agent.as_str()] || turns(&slow) == [&agent, SCALER], "{:?}", turns(&slow));
    assert_eq!(turns(&absent), [SCALER]);
}

#[test]
fn a_blocked_scale_down_is_undone_but_a_requested_removal_waits() {
    let (sim, [name]) = with_workers();
    sim.add_node("static", "");
    place(&sim, "db", &name, Some("Operator"), "");

    // The budget appears after the decision to drain, and before any eviction has got through.
    sim.disturb_api(|request| request.is_eviction().then_some(Fault::Refuse(503)));
    set_min(&sim, 0);
    sim.until("the drain begins", || sim.node(&name).is_cordoned());
    let began = now();
    sim.apply(manifest::budget("db", "minAvailable: 1"));
    sim.stop_faults();
    sim.within(minutes(11), "the drain is undone", || {
        let node = sim.node(&name);
        let is_open = !node.is_cordoned() && node.taint(LEAVING).is_none() && node.label(NO_TRAFFIC).is_none();
        is_open && sim.machine(&name)["spec"]["abandoned"].is_object()
    });
    assert!(since(began) > minutes(9));
    sim.settled::<1>("workers");

    sim.delete("machines", &name);
    sim.advance(minutes(15));
    let last = sim.evictions().pop().unwrap();
    assert!(last.code == 429 && since(last.at) < seconds(10), "nobody asks after the timeout: {last:?}");
    let blocked_by = sim.machine(&name)["status"]["drain"]["blockedBy"].clone();
    let is_named = |text: &str| text.contains("default/db");
    assert!(is_named(blocked_by.text()) || sim.events(&name).last().is_some_and(|event| is_named(&event.message)));
    sim.running("db", 1);

    sim.delete("poddisruptionbudgets", "db");
    sim.gone(&name);
}

#[test]
fn no_empty_server_is_kept_for_a_pod_that_cannot_be_evicted() {
    let sim = Simulation::start();
    sim.apply(manifest::pool("workers", "max: 3"));
    sim.apply(manifest::replica_set("db", 1, "1", &format!("spec: {{nodeSelector: {{{}: workers}}}}", keys::POOL)));
    sim.apply(manifest::budget("db", "minAvailable: 1"));
    let [name] = sim.settled("workers");
    sim.running("db", 1);

    sim.delete("machines", &name);
    sim.until("a server is bought for the pod", || sim.servers().len() == 2);
    sim.within(hours(1), "it is given back", || sim.servers().len() == 1);
    sim.advance(hours(3));
    assert_eq!((sim.servers().len(), sim.deleted().len()), (1, 1));
    assert!(sim.machine(&name)["spec"]["moves"].is_null());

    sim.delete("poddisruptionbudgets", "db");
    sim.gone(&name);
    sim.running("db", 1);
}

/// An admission webhook chooses the code of its refusal.
#[test]
fn a_drain_that_is_refused_without_a_budget_warns_with_the_answer() {
    for code in [400, 403, 429, 500] {
        let (sim, [name]) = with_workers();
        place(&sim, "broker", &name, Some("Operator"), "");
        sim.disturb_api(move |request| request.is_eviction().then_some(Fault::Refuse(code)));
        sim.delete("machines", &name);
        let warning = || sim.events(&name).into_iter().find(|event| event.reason == "DrainBlocked" && event.is_warning);
        sim.advance(minutes(9));
        assert!(warning().is_none());
        sim.within(minutes(2), "it warns", || warning().is_some());
        let message = warning().unwrap().message;
        assert!(message.contains("default/broker") && message.contains("unable to handle the request"), "{message}");

        sim.stop_faults();
        sim.gone(&name);
    }
}

fn is_drained(sim: &Simulation, name: &str) -> bool {
    sim.machine(name)["spec"]["removal"]["drainedAt"].is_string()
}

fn attach_volume(sim: &Simulation, node: &str) {
    let attachment = format!("attacher: csi.hetzner.cloud, nodeName: {node}, source: {{persistentVolumeName: {node}}}");
    sim.apply(manifest::object("storage.k8s.io/v1", "VolumeAttachment", node, &attachment));
}

#[test]
fn a_server_waits_for_its_volumes_although_its_node_is_deleted() {
    let (sim, [name]) = with_workers();
    attach_volume(&sim, &name);
    sim.delete("machines", &name);
    sim.until("it is drained", || is_drained(&sim, &name));
    sim.delete("nodes", &name);
    sim.advance(minutes(4));
    assert!(sim.server(&name).is_some_and(|server| server.is_on));

    sim.within(minutes(3), "it goes after the timeout", || sim.server(&name).is_none());
    assert!(!sim.deleted()[0].is_on);
}

#[test]
fn a_server_outlives_its_volume_attachments_or_is_switched_off_first() {
    let (sim, nodes) = with_workers::<2>();
    sim.apply(manifest::daemon_set("csi-node", "50m"));
    sim.patch("nodepools", "workers", "spec: {min: 0, max: 0}");
    for node in &nodes {
        let volume = format!("{{name: data, persistentVolumeClaim: {{claimName: {node}}}}}");
        sim.apply(manifest::object("v1", "PersistentVolumeClaim", node, &format!("volumeName: {node}")));
        sim.apply(manifest::pod(node, "100m", &format!("spec: {{nodeName: {node}, volumes: [{volume}]}}")));
        attach_volume(&sim, node);
        sim.delete("machines", node);
    }
    sim.until("both nodes are drained", || nodes.iter().all(|node| is_drained(&sim, node)));
    sim.advance(minutes(4));
    assert_eq!(sim.servers().iter().filter(|server| server.is_on).count(), 2);
    sim.running("csi-node", 3);

    let [slow, hung] = &nodes;
    sim.delete("volumeattachments", slow);
    sim.gone(slow);
    assert!(sim.server(hung).unwrap().is_on);

    sim.within(minutes(3), "the other goes after the timeout", || sim.server(hung).is_none());
    sim.gone(hung);
    assert_eq!(sim.deleted().iter().map(|server| server.is_on).collect::<Vec<_>>(), [true, false]);
}

#[test]
fn a_pod_that_the_scaler_has_not_seen_yet_is_evicted_before_its_server_goes() {
    let (sim, [name]) = with_workers();
    sim.host(&name, |host| host.has_agent = false);
    sim.lag("pods", minutes(1));
    place(&sim, "late", &name, Some("Operator"), "");
    sim.delete("machines", &name);
    sim.within(hours(1), "the server goes", || sim.server(&name).is_none());
    assert!(was_evicted(&sim, "late"));
}

fn was_evicted(sim: &Simulation, pod: &str) -> bool {
    sim.evictions().iter().any(|eviction| eviction.request.name == pod && eviction.code == 201)
}

/// The pod `late`, as from a scheduler that has not seen the taint.
fn land_pod(sim: &Simulation, node: &str) {
    sim.apply(manifest::pod_of("Job", "late", "100m", "spec: {nodeSelector: {tier: none}}"));
    sim.patch("pods", "late", &format!("spec: {{nodeName: {node}}}"));
}

fn reopen(sim: &Simulation, name: &str) {
    sim.patch("nodes", name, "spec: {taints: [], unschedulable: false}");
}

#[test]
fn a_node_is_not_drained_while_only_a_lagging_watch_shows_its_taint() {
    let (sim, [name]) = with_workers();
    sim.host(&name, |host| host.has_agent = false);
    sim.apply(manifest::replica_set("web", 1, "100m", ""));
    sim.apply(manifest::budget("web", "minAvailable: 1"));
    let pod = sim.running("web", 1)[0].name().to_owned();
    sim.delete("machines", &name);
    sim.advance(seconds(20));

    sim.lag("nodes", seconds(30));
    reopen(&sim, &name);
    sim.delete("replicasets", "web");
    sim.delete("pods", &pod);
    sim.advance(seconds(25));
    assert!(sim.server(&name).is_some() && !is_drained(&sim, &name));
    sim.gone(&name);
}

#[test]
fn a_node_that_is_used_again_while_its_deletion_waits_is_drained_again() {
    for (lag, is_reopened) in [(0, true), (30, true), (0, false), (30, false)] {
        let (sim, [name]) = with_workers();
        sim.host(&name, |host| host.has_agent = false);
        attach_volume(&sim, &name);
        sim.delete("machines", &name);
        sim.until("it counts as drained", || is_drained(&sim, &name));

        sim.lag("nodes", seconds(lag));
        sim.lag("pods", seconds(lag));
        if is_reopened {
            reopen(&sim, &name);
        }
        land_pod(&sim, &name);
        sim.delete("volumeattachments", &name);
        sim.within(minutes(10), "the server goes", || sim.server(&name).is_none());
        assert!(was_evicted(&sim, "late"));
    }
}

#[test]
fn a_node_that_is_used_again_is_not_powered_off_for_its_volumes() {
    for lag in [0, 30] {
        let (sim, [name]) = with_workers();
        sim.host(&name, |host| host.has_agent = false);
        attach_volume(&sim, &name);
        sim.disturb_cloud(|operation| operation.is_write().then_some(cloud::Fault::Refuse(cloud::Error::LOCKED)));
        sim.delete("machines", &name);
        sim.until("it is to be powered off", || sim.machine(&name)["spec"]["removal"]["powerOff"] == true);

        sim.stop_faults();
        sim.lag("pods", seconds(lag));
        land_pod(&sim, &name);
        sim.within(minutes(15), "the server goes", || sim.server(&name).is_none());
        assert!(was_evicted(&sim, "late"));
    }
}

/// A node that runs `web`, and that the scaler's watch has yet to show.
fn with_unseen_node() -> (Simulation, String) {
    let sim = Simulation::start();
    sim.apply(manifest::pool("workers", "max: 2"));
    sim.pool_reports("workers", "Ready");
    sim.lag("nodes", seconds(30));
    sim.apply(manifest::replica_set("web", 2, "100m", ""));
    let name = sim.running("web", 2)[0].node().to_owned();
    assert!(sim.machine(&name)["spec"]["joinedAt"].is_null(), "the scaler has seen the Node");
    (sim, name)
}

#[test]
fn a_node_that_the_watch_has_yet_to_show_is_drained_and_deleted_like_any_other() {
    let (sim, name) = with_unseen_node();
    // The run fails if the server goes under its pods.
    sim.delete("machines", &name);
    sim.gone(&name);
    assert!(sim.list("nodes").iter().all(|node| node.name() != name));
}

#[test]
fn a_node_that_is_first_seen_while_hetzner_cannot_be_read_is_drained_all_the_same() {
    let (sim, name) = with_unseen_node();
    sim.apply(manifest::budget("web", "minAvailable: 2"));
    sim.delete("machines", &name);
    sim.until("it counts as drained", || is_drained(&sim, &name));

    sim.kill_scaler();
    sim.disturb_cloud(|_| Some(cloud::Fault::Refuse(cloud::Error::UNAVAILABLE)));
    sim.start_scaler(SCALER);
    sim.until("its Node is seen", || sim.machine(&name)["spec"]["joinedAt"].is_string());
    sim.stop_faults();
    sim.advance(minutes(10));
    assert!(sim.server(&name).is_some());

    sim.delete("poddisruptionbudgets", "web");
    sim.gone(&name);
}

#[test]
fn a_server_whose_node_is_deleted_during_its_removal_outlasts_its_pods() {
    for pods_lag in [seconds(0), seconds(30)] {
        let (sim, [name]) = with_workers();
        sim.lag("pods", pods_lag);
        place(&sim, "resident", &name, None, "");
        sim.delete("machines", &name);
        sim.advance(seconds(1));
        sim.delete("nodes", &name);
        sim.advance(seconds(35));
        assert!(sim.server(&name).is_some() && sim.pods("resident").len() == 1);
        sim.within(minutes(2), "the server goes", || sim.server(&name).is_none());
    }
}

#[test]
fn the_scheduler_gets_its_time_to_see_a_taint_that_was_written_late() {
    let (sim, [name]) = with_workers();
    sim.disturb_api(|request| {
        let is_the_scalers = request.user.starts_with(SCALER) && request.is_write();
        (is_the_scalers && request.resource == "nodes").then_some(Fault::Refuse(503))
    });
    sim.delete("machines", &name);
    sim.advance(seconds(20));
    sim.stop_faults();
    sim.gone(&name);

    let mut writes = sim.audit();
    writes.retain(|write| write.code == 200);
    let first_with = |text: &str| writes.iter().find(|write| write.request.body.to_string().contains(text)).unwrap().at;
    assert!(first_with("Draining") >= first_with(LEAVING) + seconds(2));
}
