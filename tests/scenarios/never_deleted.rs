//! What the scaler leaves alone, however idle it looks.

use std::collections::BTreeSet;

use muster_lab::hetzner::{Fault, Power, Reply};
use muster_lab::{CloudController, Json, Lab, NodeSpec, SCALER, csi, manifest};
use serde_json::json;

/// A lab in which only Muster could delete a Node.
async fn lab() -> Lab {
    Lab::options().cloud_controller(CloudController::HetznerKeepingNodes).baked_image().listing_often().start().await
}

#[tokio::test]
async fn foreign_nodes_count_as_capacity_and_are_never_touched() {
    let lab = Lab::options().cloud_controller(CloudController::None).baked_image().listing_often().start().await;
    // One claims to be in the pool, which only a Machine can make true.
    let foreign = [
        NodeSpec::foreign("bare"),
        NodeSpec::foreign("amazon").provider_id("aws:///eu-west-1a/i-0abc").label("muster.k3s/pool", "workers"),
        NodeSpec::foreign("other-project").provider_id("hcloud://42"),
    ];
    for node in foreign.clone() {
        lab.add_node(node).await;
    }
    lab.apply(&(manifest::pool("workers", "") + &manifest::deployment("web", 6, "1500m", ""))).await;
    lab.running("web", 6).await;
    lab.scaler_has_looked().await;
    assert_eq!(lab.orders().len(), 0);

    lab.scale("web", 7).await;
    lab.running("web", 7).await;
    let bought = lab.settled("workers", 1).await.remove(0);
    // A pod on a foreign node ends, so the one on the bought server fits there.
    lab.kubectl(&[
        "annotate",
        "pods",
        "--field-selector=spec.nodeName=bare",
        "controller.kubernetes.io/pod-deletion-cost=-1",
    ])
    .await;
    lab.scale("web", 6).await;
    lab.gone(&bought).await;
    lab.running("web", 6).await;

    lab.scale("web", 0).await;
    lab.running("web", 0).await;
    lab.scaler_has_listed().await;
    lab.scaler_has_looked().await;
    let names = foreign.map(|node| node.name);
    let touched: Vec<_> =
        lab.cluster.audit().into_iter().filter(|it| it.user == SCALER && names.contains(&it.name)).collect();
    assert!(touched.is_empty(), "{touched:?}");
    assert_eq!((lab.orders().len(), lab.workers().await.len()), (1, 3));
}

#[tokio::test]
async fn protected_stateful_and_powered_off_machines_stay_until_a_person_asks() {
    let lab = lab().await;
    lab.apply(&manifest::pool("workers", "min: 4")).await;
    let [annotated, stateful, off, plain] = <[String; 4]>::try_from(lab.settled("workers", 4).await).unwrap();
    let annotation = json!({"cluster-autoscaler.kubernetes.io/scale-down-disabled": "true"});
    lab.patch("nodes", &annotated, json!({"metadata": {"annotations": annotation}})).await;
    let claim = lab.cluster.admin.create(&csi::claim("default", "data")).await.unwrap();
    let mut volume = csi::volume(&claim, "kubernetes.io/hostname", &stateful);
    manifest::merge(&mut volume, json!({"spec": {"csi": null, "local": {"path": "/srv/data"}}}));
    lab.cluster.admin.create(&volume).await.unwrap();
    let bound = async || lab.list("persistentvolumes").await[0]["status"]["phase"] == "Bound";
    lab.eventually("the volume is bound", bound).await;
    lab.hetzner.switch(&off, Power::Off);
    lab.hang(&off).await;
    lab.scaler_has_listed().await;

    lab.patch("nodepools", "workers", json!({"spec": {"min": 0}})).await;
    lab.gone(&plain).await;
    assert!(lab.event(&annotated, "Protected").await.contains("scale-down-disabled"));
    assert!(lab.event(&stateful, "LocalVolumes").await.contains("data"));
    lab.event(&off, "PoweredOff").await;
    lab.patch("nodepools", "workers", json!({"spec": {"max": 0}})).await;
    lab.scaler_has_looked().await;
    assert!(lab.list("machines").await.iter().all(|machine| machine["spec"]["removal"].is_null()));
    assert_eq!(lab.servers().len(), 3);

    for name in [&annotated, &stateful, &off] {
        lab.delete("machines", name).await;
    }
    lab.nothing_left().await;
}

#[tokio::test]
async fn a_server_without_a_machine_is_taken_back_or_reported_but_never_deleted() {
    let lab = lab().await;
    let namesake = lab.hetzner.with(|project| project.add_server(json!({"name": "database"})));
    lab.apply(&manifest::pool("named", "members: [{name: database}]")).await;
    let member = lab.settled("named", 1).await.remove(0);
    assert!(member.starts_with("database-"), "{member}");
    lab.delete("nodepools", "named").await;
    lab.gone(&member).await;

    lab.apply(&manifest::pool("workers", "{min: 3, max: 3}")).await;
    let [dead, alive, relabelled] = <[String; 3]>::try_from(lab.settled("workers", 3).await).unwrap();
    // What a restore of etcd from an older backup leaves: the server, and no Machine.
    lab.scaler.kill();
    lab.hang(&dead).await;
    for orphan in [&dead, &alive] {
        lab.patch("machines", orphan, json!({"metadata": {"finalizers": null}})).await;
        lab.delete("machines", orphan).await;
    }
    lab.hetzner.with(|project| project.server_mut(&relabelled).labels["muster.k3s/machine-uid"] = json!("another"));
    lab.scaler.start().await.unwrap();
    lab.eventually("the server whose node lives is taken back", async || {
        let machine = lab.get("machines", &alive).await.unwrap_or_default();
        lab.hetzner.server(&alive).unwrap().labels["muster.k3s/machine-uid"] == machine["metadata"]["uid"]
    })
    .await;
    let plan = lab.plan(&[]).await;
    let warning = plan["warnings"].items().iter().map(Json::text).find(|warning| warning.contains(&dead));
    assert!(warning.is_some_and(|text| text.contains("5.99") && text.contains("hcloud server delete")), "{plan}");
    lab.event("workers", "OrphanedServers").await;

    lab.patch("nodepools", "workers", json!({"spec": {"min": 0, "max": 0}})).await;
    lab.gone(&alive).await;
    lab.scaler_has_listed().await;
    let left: BTreeSet<_> = lab.servers().into_iter().map(|server| server.name).collect();
    assert_eq!(left, BTreeSet::from([namesake.name, dead, relabelled]));
    assert_eq!((lab.workers().await.len(), lab.orders().iter().filter(|order| order.status == 201).count()), (2, 4));
}

#[tokio::test]
async fn the_node_of_a_vanished_server_goes_only_once_its_lease_is_stale() {
    let lab = lab().await;
    lab.apply(&manifest::pool("workers", "min: 1")).await;
    let name = lab.settled("workers", 1).await.remove(0);

    // To a token for another project, a server that runs looks just like one that is gone.
    let id = lab.hetzner.server(&name).unwrap().id;
    let hidden = lab.hetzner.with(|project| project.servers.remove(&id).unwrap());
    lab.event(&name, "ServerNotVisible").await;
    lab.scaler_has_listed().await;
    lab.scaler_has_looked().await;
    assert!(lab.get("nodes", &name).await.is_some() && lab.get("machines", &name).await.is_some());
    assert_eq!(lab.orders().len(), 1);
    lab.hetzner.with(|project| project.servers.insert(id, hidden));

    lab.hetzner.switch(&name, Power::Delete);
    lab.hang(&name).await;
    lab.gone(&name).await;
    assert_ne!(lab.settled("workers", 1).await[0], name);
}

#[tokio::test]
async fn nothing_goes_while_the_cloud_cannot_be_listed() {
    let lab = lab().await;
    lab.apply(&manifest::pool("workers", "min: 3")).await;
    let names = lab.settled("workers", 3).await;

    lab.hetzner.with(|project| project.page_limit = 2);
    lab.hetzner.inject(|call| {
        let second_page = call.is("GET", "/servers") && call.parameter("page") == Some("2");
        second_page.then(|| Fault::Refuse(Reply::error(503, "unavailable", "service unavailable")))
    });
    lab.pool_reports("workers", "CloudViewStale").await;
    lab.patch("nodepools", "workers", json!({"spec": {"min": 0}})).await;
    for name in &names {
        lab.event(name, "ViewIncomplete").await;
    }
    for (status, code) in [(429, "rate_limit_exceeded"), (401, "unauthorized"), (503, "unavailable")] {
        lab.hetzner.replace_faults(move |_| Some(Fault::Refuse(Reply::error(status, code, "no"))));
        lab.eventually(code, async || lab.pool_reports("workers", "CloudViewStale").await.contains(code)).await;
        lab.scaler_has_looked().await;
        assert_eq!(lab.settled("workers", 3).await, names);
    }

    lab.hetzner.clear_faults();
    lab.nothing_left().await;
}

#[tokio::test]
async fn busy_nodes_do_not_look_empty_to_a_scaler_that_cannot_list_pods() {
    let lab = lab().await;
    lab.apply(&(manifest::pool("workers", "") + &manifest::deployment("web", 10, "1500m", ""))).await;
    lab.running("web", 10).await;
    let names = lab.settled("workers", 10).await;

    lab.scaler.kill();
    let (refused, refusals) = tokio::sync::mpsc::unbounded_channel();
    lab.cluster
        .front
        .fail(move |request| request.path == "/api/v1/pods" && request.user.is_none() && refused.send(()).is_ok());
    let restart = jiff::Timestamp::now();
    lab.scaler.spawn().unwrap();
    // Its retries back off, so the third comes later than a node would have to be idle.
    lab.eventually("the scaler has failed three times", async || refusals.len() >= 3).await;
    assert!(!lab.scaler.is_ready());
    lab.cluster.front.recover();
    lab.scaler.ready().await.unwrap();
    lab.scaler_has_looked().await;

    for write in lab.cluster.audit().iter().filter(|write| write.user == SCALER && write.at > restart) {
        let spec = &write.body["spec"];
        assert!(spec["unneededSince"].is_null() && spec["removal"].is_null(), "{write:?}");
        assert!(!write.resource.starts_with("pods") && write.resource != "nodes", "{write:?}");
    }
    assert_eq!(lab.settled("workers", 10).await, names);
}
