//! Clusters with several k3s servers, of which any may go.

use super::*;

#[tokio::test]
async fn a_node_reports_drains_restarts_and_leaves_while_every_server_is_replaced() {
    let lab = Lab::options().servers(2).without_scaler().start().await;
    let front = &lab.cluster.front;
    // In a real cluster the scaler goes through the Service, which outlasts every server.
    lab.scaler.set_env("KUBECONFIG", lab.cluster.admin_kubeconfig().to_str().unwrap());
    lab.scaler.start().await.unwrap();
    add_edge_pool(&lab, "").await;
    let host = joined_machine(&lab, "w1").await;
    let configuration = host.read(DROP_IN).unwrap();
    let address = |server| front.server_url(server).replace("https://", "");
    let knows = |file, server| host.read(file).is_some_and(|text| text.contains(&address(server)));
    let both_know = async |server| {
        let files = ["/var/lib/muster/journal.json", "/var/lib/rancher/k3s/agent/etc/k3s-agent-load-balancer.json"];
        lab.eventually("the agent and k3s know the server", async || files.iter().all(|file| knows(file, server)))
            .await;
    };
    both_know(1).await;

    front.start_server(2).await.unwrap();
    front.stop_server(0).await;
    lab.patch("machines/status", "w1", json!({"status": {"stage": "Connected"}})).await;
    ready(&lab, "w1").await;
    both_know(2).await;

    run_pod(&lab, "tenant", "w1").await;
    front.stop_server(1).await;
    host.shut_down().await;
    assert!(is_cordoned(&lab, "w1").await && lab.get("pods", "tenant").await.is_none_or(|pod| pod.is_deleting()));
    assert_eq!(lab.get("machines", "w1").await.unwrap()["status"]["stage"], "ShuttingDown");

    host.power_on().await.unwrap();
    lab.eventually("k3s is back", async || host.unit("k3s-agent").phase == muster_lab::host::Phase::Running).await;
    ready(&lab, "w1").await;
    assert!(!is_cordoned(&lab, "w1").await);
    assert_eq!(host.read(DROP_IN).unwrap(), configuration);

    // The address of a deleted server does not refuse. It says nothing.
    front.silence_server(0).await.unwrap();
    succeeded(shell(&lab, &host, "muster-agent leave").await);
    assert!(lab.workers().await.is_empty() && lab.list("machines").await.is_empty());
}
