//! What the scaler leaves alone, however idle it looks.

use std::collections::BTreeSet;

use muster_lab::hetzner::{Fault, Reply};
use muster_lab::{CloudController, Json, Lab, manifest};
use serde_json::json;

/// A lab in which only Muster could delete a Node.
async fn lab() -> Lab {
    Lab::options().cloud_controller(CloudController::HetznerKeepingNodes).baked_image().listing_often().start().await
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
async fn a_deleted_machine_keeps_its_server_in_hand_while_the_token_is_for_another_project() {
    let lab = lab().await;
    lab.apply(&manifest::pool("workers", "min: 2")).await;
    let dead = lab.settled("workers", 2).await.remove(0);
    lab.hetzner.inject(|call| match call.path.strip_prefix("/servers")? {
        "" => {
            let pagination = json!({"page": 1, "per_page": 50, "next_page": null, "last_page": 1, "total_entries": 0});
            Some(Fault::Refuse(Reply { status: 200, body: json!({"servers": [], "meta": {"pagination": pagination}}) }))
        }
        _ => Some(Fault::Refuse(Reply::error(404, "not_found", "server not found"))),
    });
    lab.event(&dead, "ServerNotVisible").await;
    lab.hang(&dead).await;
    lab.delete("machines", &dead).await;
    lab.eventually("it says what it waits for", async || {
        lab.muster(&["why", &format!("node/{dead}")]).await.stdout.contains("nor any other")
    })
    .await;

    lab.hetzner.clear_faults();
    lab.gone(&dead).await;
}
