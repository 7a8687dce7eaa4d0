//! Machines that hang or fall out of date. The simulation has the timers and the exceptions.

use muster_lab::{Json, Lab, NodeSpec, manifest};
use serde_json::json;

fn resets(lab: &Lab, name: &str) -> usize {
    let server = lab.hetzner.server(name).unwrap();
    lab.hetzner.ledger().iter().filter(|call| call.is("POST", &format!("/servers/{}/actions/reset", server.id))).count()
}

#[tokio::test]
async fn a_hung_node_is_brought_back_by_one_reset() {
    let lab = Lab::options().baked_image().listing_often().start().await;
    lab.apply(&manifest::pool("workers", "{min: 1, repair: {notReadyFor: 1s}}")).await;
    let name = lab.settled("workers", 1).await.remove(0);

    lab.hang(&name).await;
    lab.eventually("it is reset", async || resets(&lab, &name) > 0).await;
    lab.eventually("it is back", async || lab.get("nodes", &name).await.unwrap().is_ready()).await;
    lab.scaler_has_listed().await;
    assert_eq!((resets(&lab, &name), lab.orders().len()), (1, 1));
}

#[tokio::test]
async fn new_nodes_follow_the_oldest_server_through_an_upgrade() {
    let lab = Lab::options().baked_image().listing_often().scaler_env("MUSTER_UPGRADE_PATIENCE", "1s").start().await;
    // Older than any API server that the lab may run.
    let (old, new) = ("v1.30.0+k3s1", lab.cluster.k3s_version());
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
