//! Machines that hang or fall out of date, and where mending them stops.

use muster_lab::{Json, Lab, NodeSpec, manifest};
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
