//! How Migrating begins: an estimate, shadow mode, and then what Muster really makes of the same cluster.

use muster_lab::host::Hardware;
use muster_lab::{Json, Lab, NodeSpec, manifest};
use serde_json::json;

use super::{json_of, server_names, succeeds};
use crate::shell::{Shell, assert_has, with_kubelet};

/// Three servers of Cluster Autoscaler's that are far too large. A pod without a controller pins one.
async fn add_workers(lab: &Lab) {
    for name in ["old-1", "old-2", "old-3"] {
        let order = json!({"name": name, "server_type": "cpx32", "labels": {"hcloud/node-group": "old"}});
        let (server, hardware) = lab.hetzner.with(|project| {
            let server = project.add_server(order);
            let hardware = Hardware::of(&server, project.catalog.server_type("cpx32"));
            (server, hardware)
        });
        lab.add_node(NodeSpec::new(name, &hardware).provider_id(&format!("hcloud://{}", server.id))).await;
    }
    lab.apply(&manifest::pod("bare", "3", "spec: {nodeName: old-1}")).await;
    lab.apply(&manifest::deployment("web", 4, "1500m", "")).await;
    lab.running("web", 4).await;
}

#[tokio::test]
async fn savings_and_shadow_mode_change_nothing_and_promise_no_more_than_muster_then_delivers() {
    let lab = Lab::options().bare().start().await;
    add_workers(&lab).await;
    let read_only = lab.hetzner.with(|project| project.read_only_token.clone());
    let estimate = json_of(&lab, &["savings"]).await;
    let fates: Vec<_> = estimate["servers"].items().iter().map(|server| server["kept"]["reason"].text()).collect();
    assert_eq!(fates, ["NoController", "", ""], "{estimate:#}");
    let promised = estimate["monthlyCostWithMuster"].as_f64().unwrap();
    assert!(
        promised < 0.6 * estimate["monthlyCost"].as_f64().unwrap() && estimate["changeoverCost"].as_f64() > Some(0.0)
    );

    let shell = Shell::of(&lab);
    let set_token = "kubectl -n muster-system create secret generic hetzner --from-file=token=/dev/stdin --dry-run=client -o yaml | kubectl apply -f -";
    let migration = async {
        shell.run(&format!("kubectl create namespace muster-system; echo {read_only} | {set_token}")).await;
        shell.run("helm install muster packaging/chart -n muster-system --set clusterName=lab --set hetzner.tokenSecret=hetzner \
            --set shadow=true --set monthlyBudget=500.5 --set maxServers=9 --set 'extraArgs={--list-interval=1s}'").await;
        shell.run("muster savings --pools | kubectl apply -f -").await;
        let watched = lab.eventually("it has watched for some seconds", async || {
            Some(json_of(&lab, &["savings"]).await["watched"].take()).filter(|it| it["seconds"].as_u64() >= Some(2))
        });
        let watched = watched.await;
        // In its first hour Muster would pay for old and new servers.
        assert!(
            watched["costWithMuster"].as_f64() > watched["cost"].as_f64() && watched["saving"] == 0.0,
            "{watched:#}"
        );
        assert_eq!(watched["servers"][0]["keptReason"], "NoController");
        assert_has(&succeeds(&lab, &["savings"]).await, &["stays (NoController): default/bare", "Watched for"]);
        assert_has(&succeeds(&lab, &["status"]).await, &["in shadow mode", "budget of 500.50, for at most 9 servers"]);
        for right in [
            "patch nodes",
            "patch pods",
            "create pods --subresource=eviction",
            "create secrets -n kube-system",
            "create machines",
        ] {
            let answer = shell.try_run(&format!("kubectl auth can-i {right} --as {}", muster_lab::SCALER)).await;
            assert!(answer.unwrap_err().starts_with("no"), "{right}");
        }
        assert!(lab.hetzner.ledger().iter().all(|call| call.method == "GET") && lab.list("machines").await.is_empty());
        assert!(!lab.scaler.log().contains("WARN"), "{}", lab.scaler.log());

        let price = &estimate["servers"][0]["monthlyCost"];
        shell.run(&format!("muster adopt --yes --node-group old --monthly-cost {price}")).await;
        lab.patch("nodepools", "old", json!({"spec": {"scaleDown": {"idleFor": "1s", "usePaidHour": false}}})).await;
        shell.run(&format!("printenv HCLOUD_TOKEN | {set_token}")).await;
        shell.run("helm upgrade muster packaging/chart -n muster-system --reuse-values --set shadow=false").await;
        lab.gone("old-2").await;
        lab.gone("old-3").await;
        lab.running("web", 4).await;
    };
    with_kubelet(&lab, migration).await;
    let delivered: f64 = lab.servers().iter().map(|server| server.price.monthly).sum();
    assert!(
        delivered <= promised + 1e-6 && server_names(&lab).contains(&"old-1".into()),
        "{delivered} against {estimate:#}"
    );
}
