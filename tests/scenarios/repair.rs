//! Machines that hang, never join or fall out of date, and where mending them stops.

use muster_lab::fleet::Boot;
use muster_lab::hetzner::{Power, Status};
use muster_lab::{Json, Lab, NodeSpec, csi, manifest};
use serde_json::json;

const QUICK_REPAIR: &str = "repair: {notReadyFor: 1s, afterReset: 1h}";

async fn lab() -> Lab {
    Lab::options().baked_image().listing_often().start().await
}

fn resets(lab: &Lab, name: &str) -> usize {
    let server = lab.hetzner.server(name).or(lab.hetzner.deleted().into_iter().find(|it| it.name == name)).unwrap();
    lab.hetzner.ledger().iter().filter(|call| call.is("POST", &format!("/servers/{}/actions/reset", server.id))).count()
}

/// Hangs a machine so that not even a reset brings it back.
async fn wreck(lab: &Lab, name: &str) {
    let units = ["disable", "muster-agent", "k3s-agent"].map(str::to_owned);
    lab.host(name).await.systemctl(&units).await.unwrap();
    lab.hang(name).await;
}

async fn stop_waiting_after_reset(lab: &Lab) {
    lab.patch("nodepools", "workers", json!({"spec": {"repair": {"afterReset": "1s"}}})).await;
}

async fn alert(lab: &Lab, pool: &str) -> Option<String> {
    let pool = lab.get("nodepools", pool).await?;
    let unhealthy =
        pool["status"]["conditions"].items().iter().find(|it| it["type"] == "Healthy" && it["status"] == "False");
    Some(unhealthy?["reason"].text().to_owned())
}

#[tokio::test]
async fn a_hung_node_is_reset_once_and_then_replaced_unless_all_fail_together() {
    let lab = lab().await;
    lab.apply(&manifest::pool("workers", &format!("{{min: 3, {QUICK_REPAIR}}}"))).await;
    let [revived, wrecked, deleted] = <[String; 3]>::try_from(lab.settled("workers", 3).await).unwrap();

    lab.hang(&revived).await;
    lab.eventually("a reset brings it back", async || lab.get("nodes", &revived).await.unwrap().is_ready()).await;
    wreck(&lab, &wrecked).await;
    lab.eventually("the second is reset", async || resets(&lab, &wrecked) == 1).await;
    stop_waiting_after_reset(&lab).await;
    lab.gone(&wrecked).await;
    assert_eq!([resets(&lab, &revived), resets(&lab, &wrecked)], [1, 1]);
    lab.settled("workers", 3).await;

    // Its ticket is long dead, so it cannot register again, and would only be paid for.
    lab.delete("nodes", &deleted).await;
    lab.gone(&deleted).await;
    let names = lab.settled("workers", 3).await;
    assert!(names.contains(&revived));

    lab.patch("nodepools", "workers", json!({"spec": {"repair": {"enabled": false}}})).await;
    lab.scaler_has_looked().await;
    for name in &names {
        wreck(&lab, name).await;
    }
    lab.eventually("the pool raises an alert", async || {
        alert(&lab, "workers").await.as_deref() == Some("ManyNodesDown")
    })
    .await;
    lab.patch("nodepools", "workers", json!({"spec": {"repair": {"enabled": true}}})).await;
    for name in &names {
        lab.event(name, "ManyNodesDown").await;
    }
    lab.scaler_has_listed().await;
    assert!(names.iter().all(|name| lab.hetzner.server(name).is_some()));
    assert!(lab.list("machines").await.iter().all(|machine| machine["spec"]["removal"].is_null()));
}

/// A pool with a member, a protected node, a node with local data, a server that is off, and two plain ones.
async fn pool_of_exceptions(lab: &Lab) -> [String; 6] {
    lab.apply(&manifest::pool("workers", &format!("{{min: 6, members: [{{name: a-member}}], {QUICK_REPAIR}}}"))).await;
    let names = <[String; 6]>::try_from(lab.settled("workers", 6).await).unwrap();
    let [_, annotated, stateful, off, ..] = &names;
    lab.patch("nodes", annotated, json!({"metadata": {"annotations": {"karpenter.sh/do-not-disrupt": "true"}}})).await;
    let claim = lab.cluster.admin.create(&csi::claim("default", "data")).await.unwrap();
    lab.cluster.admin.create(&csi::volume(&claim, "kubernetes.io/hostname", stateful)).await.unwrap();
    lab.event(stateful, "LocalVolumes").await;
    lab.hetzner.switch(off, Power::Off);
    lab.event(off, "PoweredOff").await;
    lab.hang(off).await;
    names
}

#[tokio::test]
async fn repair_deletes_no_member_no_protected_or_stateful_node_and_nothing_that_a_person_powered_off() {
    let lab = lab().await;
    let [member, annotated, stateful, off, plain, _] = pool_of_exceptions(&lab).await;
    // With enough healthy company, these failures do not look like one outage.
    lab.patch("nodepools", "workers", json!({"spec": {"min": 14, "max": 16}})).await;
    let healthy = async || lab.workers().await.iter().filter(|node| node.is_ready()).count() == 13;
    lab.eventually("the pool has grown", healthy).await;
    stop_waiting_after_reset(&lab).await;

    // The plain one goes last, so its replacement shows that the others' time has passed too.
    for name in [&member, &annotated, &stateful, &plain] {
        wreck(&lab, name).await;
    }
    lab.gone(&plain).await;
    lab.scaler_has_looked().await;
    assert_eq!(lab.hetzner.deleted().len(), 1);
    assert!([&member, &annotated, &stateful].iter().all(|name| resets(&lab, name) <= 1));
    assert_eq!((resets(&lab, &off), lab.hetzner.server(&off).unwrap().status), (0, Status::Off));
    for name in [&member, &annotated, &stateful, &off] {
        assert!(lab.get("machines", name).await.unwrap()["spec"]["removal"].is_null(), "{name} is being removed");
    }
}

#[tokio::test]
async fn outdated_machines_are_replaced_new_before_old_and_the_same_exceptions_stay() {
    let lab = lab().await;
    let names = pool_of_exceptions(&lab).await;
    let outdated = async || lab.get("nodepools", "workers").await.unwrap()["status"]["outdated"].items().len();
    lab.patch("nodepools", "workers", json!({"spec": {"replaceOutdated": false, "scaleDown": {"maxAtOnce": 1}}})).await;
    let profile = "{apiVersion: muster.k3s/v1alpha1, kind: NodeProfile, metadata: {name: default}, \
                   spec: {files: [{path: /etc/motd, content: new}]}}";
    lab.apply(profile).await;
    lab.eventually("all are listed as outdated", async || outdated().await == 6).await;
    lab.scaler_has_looked().await;
    assert_eq!(lab.orders().len(), 6);

    lab.patch("nodepools", "workers", json!({"spec": {"replaceOutdated": true}})).await;
    for plain in &names[4..] {
        lab.gone(plain).await;
    }
    lab.eventually("only the exceptions are outdated", async || outdated().await == 4).await;
    lab.scaler_has_looked().await;
    let (old, new) = (lab.hetzner.deleted(), lab.servers().split_off(4));
    assert_eq!((old.len(), new.len()), (2, 2));
    let audit = lab.cluster.audit();
    for (old, new) in old.iter().zip(&new) {
        assert_eq!(lab.host(&new.name).await.read("/etc/motd").as_deref(), Some("new"));
        let ready = audit.iter().find(|it| it.name == new.name && it.resource == "nodes/status").unwrap();
        let leaving = audit.iter().find(|it| it.name == old.name && it.body["spec"]["removal"].is_object()).unwrap();
        assert!(ready.at <= leaving.at, "{} began to go before {} was Ready", old.name, new.name);
    }
}

#[tokio::test]
async fn new_nodes_follow_the_oldest_server_through_an_upgrade() {
    let lab = Lab::options().baked_image().listing_often().scaler_env("MUSTER_UPGRADE_PATIENCE", "1s").start().await;
    let (old, new) = ("v1.33.4+k3s1", muster_lab::K3S_VERSION);
    lab.mirror.publish_k3s(old);
    let lagging = NodeSpec { version: old.to_owned(), ..NodeSpec::foreign("control-plane-2") };
    let role = "node-role.kubernetes.io/control-plane";
    // Hetzner's cloud controller deletes a Node that has no server.
    let id = lab.hetzner.with(|project| project.add_server(json!({"name": "control-plane-2"})).id);
    let provider_id = format!("hcloud://{id}");
    lab.add_node(lagging.label(role, "true").taint(role, "true", "NoSchedule").provider_id(&provider_id)).await;
    lab.apply(&manifest::pool("workers", "{min: 1, replaceOutdated: false}")).await;
    let version =
        async |name: &str| lab.get("nodes", name).await.unwrap()["status"]["nodeInfo"]["kubeletVersion"].clone();
    let first = lab.settled("workers", 1).await.remove(0);
    assert_eq!(version(&first).await, old);

    let upgraded = json!({"nodeInfo": {"kubeletVersion": new}});
    lab.cluster.admin.merge_status("nodes", "control-plane-2", upgraded).await.unwrap();
    let is_listed = async || lab.get("nodepools", "workers").await.unwrap()["status"]["outdated"] == json!([first]);
    lab.eventually("the older node is listed as outdated", is_listed).await;
    lab.patch("nodepools", "workers", json!({"spec": {"min": 2}})).await;
    let second = lab.settled("workers", 2).await.into_iter().find(|name| *name != first).unwrap();
    assert_eq!(version(&second).await, new);

    lab.scaler.kill();
    lab.patch("nodepools", "workers", json!({"spec": {"replaceOutdated": true}})).await;
    assert_eq!(lab.plan(&[]).await["create"][0]["replaces"], json!([first]));
}

#[tokio::test]
async fn servers_that_never_join_back_the_pool_off_and_one_is_held_for_debugging() {
    let lab = Lab::options().baked_image().scaler_env("MUSTER_JOIN_DEADLINE", "2s").start().await;
    lab.fleet.before_boot(|_, _| Boot::Held);
    lab.apply(&manifest::pool("workers", "{min: 1, repair: {holdFailedFor: 1h}}")).await;
    assert!(lab.pool_reports("workers", "JoinsFailing").await.contains("never heard from"));
    lab.eventually("one server is left", async || lab.servers().len() == 1).await;
    let held = lab.servers().remove(0).name;
    lab.event(&held, "HeldForDebugging").await;
    lab.scaler_has_looked().await;
    assert!((3..=4).contains(&lab.orders().len()), "three failures, beside the one that is held");

    lab.delete("machines", &held).await;
    lab.nothing_left().await;
}
