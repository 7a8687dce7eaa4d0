//! What an invitation says, and when its ticket ends.

use super::*;

#[tokio::test]
async fn a_ticket_ends_with_its_machine_and_can_be_revoked_without_musters_crds() {
    let lab = Lab::start().await;
    add_edge_pool(&lab, "").await;
    let left = async |count: usize| lab.tickets().await.len() == count;

    invite(&lab, "--pool edge --name shed").await;
    let (ticket, machine) = (lab.tickets().await.remove(0), lab.get("machines", "shed").await.unwrap());
    assert_eq!(ticket["metadata"]["ownerReferences"][0]["uid"], machine["metadata"]["uid"]);
    lab.patch("nodepools", "edge", json!({"spec": {"paused": true}})).await;
    let is_held = async || {
        let paused = lab.get("nodepools", "edge").await.unwrap()["status"].to_string().contains("Paused");
        paused && !lab.get("machines", "shed").await.unwrap()["metadata"]["finalizers"].is_null()
    };
    lab.eventually("the pause holds its Machine", is_held).await;
    lab.delete("machines", "shed").await;
    lab.eventually("the withdrawn invitation's ticket is gone", async || left(0).await).await;

    invite(&lab, "--pool edge --reusable --ttl 720h").await;
    lab.scaler.stop().await.unwrap();
    lab.patch("machines", "shed", json!({"metadata": {"finalizers": null}})).await;
    lab.delete("customresourcedefinitions", "machines.muster.k3s").await;
    let is_gone = async || lab.get("customresourcedefinitions", "machines.muster.k3s").await.is_none();
    lab.eventually("the CRD is gone", is_gone).await;
    let tickets: Value = serde_json::from_str(&succeeded(muster(&lab, "tickets --json").await)).unwrap();
    succeeded(muster(&lab, &format!("tickets revoke {}", tickets[0]["id"].text())).await);
    assert!(left(0).await);
}

#[tokio::test]
async fn a_machine_that_is_invited_again_registers_with_what_holds_now() {
    let lab = Lab::start().await;
    add_edge_pool(&lab, "").await;
    let spec = async || lab.get("machines", "shed").await.unwrap()["spec"].take();
    invite(&lab, "--pool edge --name shed --label rack=a").await;
    lab.eventually("the scaler has filled it in", async || spec().await["clusterVersion"].is_string()).await;
    lab.patch("machines", "shed", json!({"spec": {"clusterVersion": "v1.21.1+k3s1", "inProject": true}})).await;

    let line = invite(&lab, "--pool edge --name shed --taint gpu=yes:NoSchedule").await;
    assert!(spec().await["inProject"].is_null());
    lab.eventually("it has the new taint", async || spec().await["node"]["taints"][0]["key"] == "gpu").await;
    let host = own_machine(&lab, "shed").await;
    succeeded(shell(&lab, &host, &format!("alias sudo='sudo '\n{line}")).await);

    let audit = lab.cluster.audit();
    let first = &audit.iter().find(|write| write.resource == "nodes" && write.name == "shed").unwrap().body;
    assert!(first.taint("gpu").is_some() && first.label("rack").is_none(), "{first}");
    assert!(k3s_downloads(&lab).iter().all(|path| !path.contains("v1.21")));
}
