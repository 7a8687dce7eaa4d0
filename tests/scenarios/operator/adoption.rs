use muster_lab::hetzner::{Fault, Reply};
use muster_lab::{Json, Lab, NodeSpec, manifest};
use serde_json::json;

use super::{fails, server_names, succeeds};

#[tokio::test]
async fn adopt_takes_only_this_clusters_nodes_survives_an_interruption_and_lets_them_scale_down() {
    let lab = Lab::options().listing_often().start().await;
    let add = |name: &str, provisioner: &str| {
        let labels = json!({"hcloud/node-group": "workers", "provisioner": provisioner});
        let server = lab.hetzner.with(|project| project.add_server(json!({"name": name, "labels": labels})));
        NodeSpec::foreign(name).provider_id(&format!("hcloud://{}", server.id))
    };
    for (name, provisioner) in [("old-1", ""), ("old-2", ""), ("old-3", ""), ("static", "terraform")] {
        lab.add_node(add(name, provisioner)).await;
    }
    add("elsewhere", "");
    let pinned = "spec: {nodeSelector: {kubernetes.io/hostname: old-1}}";
    lab.apply(&manifest::pool("workers", "{max: 2, scaleDown: {idleFor: 1h}, node: {labels: {team: web}}}")).await;
    lab.apply(&manifest::deployment("web", 1, "100m", pinned)).await;
    let image = "spec: {containers: [{name: main, image: example.invalid/cluster-autoscaler}]}";
    lab.apply(&manifest::deployment("old-scaler", 1, "1m", image)).await;
    let pod = lab.running("web", 1).await.remove(0);

    let listing = succeeds(&lab, &["adopt", "--dry-run"]).await;
    for (name, outcome) in
        [("old-2", "goes into"), ("old-3", "raise max"), ("static", "Terraform"), ("elsewhere", "no Node")]
    {
        assert!(listing.lines().any(|line| line.contains(name) && line.contains(outcome)), "{listing}");
    }
    // A member has its place even while it cannot be bought.
    lab.apply(&manifest::pool("booked", "{max: 1, members: [{name: guest}], node: {profile: missing}}")).await;
    let listing = succeeds(&lab, &["adopt", "--dry-run", "--pool=booked", "--node-group=workers"]).await;
    assert_eq!(listing.matches("raise max").count(), 3, "{listing}");
    assert!(fails(&lab, &["adopt", "--yes"]).await.contains("old-scaler --replicas=0"));
    lab.delete("deployments", "old-scaler").await;
    assert!(fails(&lab, &["adopt"]).await.contains("--yes"));
    lab.eventually("the scaler has reported", async || lab.get("scalerreports", "scaler").await).await;
    assert!(fails(&lab, &["adopt", "--yes", "--cluster-name=shopp"]).await.contains("the scaler calls this cluster"));
    let misspelt = ["adopt", "--yes", "--node-group=workers", "--pool=wokers"];
    assert!(fails(&lab, &misspelt).await.contains("there is no NodePool wokers"));
    assert!(lab.list("machines").await.is_empty());

    lab.hetzner.inject(|call| (call.method == "PUT").then(|| Fault::Refuse(Reply::error(503, "unavailable", "later"))));
    assert!(fails(&lab, &["adopt", "--yes"]).await.contains("cannot adopt old-1"));
    lab.event("old-1", "NotOurs").await;
    lab.hetzner.clear_faults();
    succeeds(&lab, &["adopt", "--yes", "--node-group=workers", "--monthly-cost=3.49"]).await;
    let purchase = async |name| lab.get("machines", name).await.unwrap()["spec"]["server"].take();
    let (earlier, later) = (purchase("old-1").await, purchase("old-2").await);
    assert_eq!([&earlier["costIsAssumed"], &later["costIsAssumed"]], [true, false]);
    assert_eq!(later["monthlyCost"], 3.49);
    assert_eq!(succeeds(&lab, &["adopt"]).await.matches("is in pool workers already").count(), 2);

    lab.event("old-2", "NotIdleLongEnough").await;
    assert_eq!(lab.get("nodes", "old-1").await.unwrap().label("team"), Some("web"));
    assert_eq!(lab.hetzner.server("old-1").unwrap().labels["hcloud/node-group"], "workers");
    assert!(lab.get("nodepools", "workers").await.unwrap()["status"]["outdated"].is_null());
    lab.patch("nodepools", "workers", json!({"spec": {"scaleDown": {"idleFor": "1s"}}})).await;
    lab.gone("old-2").await;
    assert_eq!(server_names(&lab), ["elsewhere", "old-1", "old-3", "static"]);
    assert_eq!(lab.running("web", 1).await[0].name(), pod.name());
    assert!(lab.hetzner.ledger().iter().all(|call| call.method != "POST"));
}

#[tokio::test]
async fn a_restored_copy_of_a_cluster_adopts_none_of_its_originals_servers() {
    let lab = Lab::options().without_scaler().start().await;
    let labels = json!({"hcloud/node-group": "workers"});
    let server = lab.hetzner.with(|project| project.add_server(json!({"name": "old", "labels": labels})));
    let spec = json!({"providerID": format!("hcloud://{}", server.id)});
    lab.apply(&json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "old"}, "spec": spec}).to_string())
        .await;
    let metadata = json!({"name": "old", "namespace": "kube-node-lease"});
    let spec = json!({"holderIdentity": "old", "leaseDurationSeconds": 40, "renewTime": "2020-01-01T00:00:00.000000Z"});
    lab.apply(
        &json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec})
            .to_string(),
    )
    .await;
    lab.apply(&manifest::pool("workers", "")).await;

    assert!(lab.muster(&["adopt", "--yes"]).await.stdout.contains("its node is not alive"));
    assert!(lab.list("machines").await.is_empty() && lab.hetzner.server("old").unwrap().labels == labels);
}
