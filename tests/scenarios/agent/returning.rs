//! Reboots, restarts and a node's later life. The lab has no logind: the VM test covers the delay lock.

use super::*;

const CERTIFICATE: &str = "/var/lib/rancher/k3s/agent/client-kubelet.crt";

#[tokio::test]
async fn a_reboot_drains_and_then_lifts_only_the_agents_own_cordon() {
    let lab = Lab::start().await;
    add_edge_pool(&lab, "").await;
    let (a, b) = tokio::join!(joined_machine(&lab, "a"), joined_machine(&lab, "b"));
    run_pod(&lab, "tenant", "a").await;
    let cordons =
        || lab.cluster.audit().into_iter().filter(|write| write.body["spec"]["unschedulable"] == true).count();

    succeeded(shell(&lab, &a, "systemctl restart muster-agent").await);
    assert!(cordons() == 0 && !lab.get("pods", "tenant").await.unwrap().is_deleting());
    lab.eventually("the new agent runs", async || a.log("muster-agent").matches(" for a at ").count() == 2).await;

    succeeded(lab.kubectl(&["cordon", "b"]).await);
    tokio::join!(a.shut_down(), b.shut_down());
    assert!(is_cordoned(&lab, "a").await && lab.get("pods", "tenant").await.is_none_or(|pod| pod.is_deleting()));
    for (host, name) in [(a, "a"), (b, "b")] {
        assert_eq!(lab.get("machines", name).await.unwrap()["status"]["stage"], "ShuttingDown");
        host.power_on().await.unwrap();
        ready(&lab, name).await;
    }
    assert_eq!((is_cordoned(&lab, "a").await, is_cordoned(&lab, "b").await), (false, true));
}

#[tokio::test]
async fn a_node_outlives_its_ticket_and_asks_for_a_new_one_if_it_is_deleted() {
    let lab = Lab::start().await;
    add_edge_pool(&lab, "").await;
    let host = joined_machine(&lab, "w1").await;
    lab.eventually("the ticket is gone", async || lab.tickets().await.is_empty()).await;
    host.reboot().await.unwrap();
    lab.eventually("k3s is back", async || host.unit("k3s-agent").phase == muster_lab::host::Phase::Running).await;
    let before = ready(&lab, "w1").await;

    lab.delete("nodes", "w1").await;
    host.reboot().await.unwrap();
    lab.eventually("k3s is refused", async || host.log("k3s-agent").contains("authorization rejected")).await;
    complaint(&lab, "w1", "muster invite --pool edge --name w1").await;
    succeeded(shell(&lab, &host, &invite(&lab, "--pool edge --name w1").await).await);
    assert_eq!(ready(&lab, "w1").await["spec"]["providerID"], before["spec"]["providerID"]);
    lab.eventually("the new ticket is gone too", async || lab.tickets().await.is_empty()).await;
}

#[tokio::test]
async fn a_refused_join_leaves_a_joined_machine_as_it_was() {
    let lab = Lab::start().await;
    add_edge_pool(&lab, "").await;
    lab.apply(&manifest::pool("other", "hetzner: null")).await;
    let host = joined_machine(&lab, "w1").await;
    let files = async || succeeded(shell(&lab, &host, "cat etc/muster/*").await);
    let before = files().await;

    let line = invite(&lab, "--pool other --reusable --ttl 1h").await;
    assert_refused(shell(&lab, &host, &line).await, "is in pool edge, not other");
    assert_eq!(files().await, before);
    run_pod(&lab, "tenant", "w1").await;
    lab.delete("machines", "w1").await;
    lab.gone("w1").await;
    let audit = lab.cluster.audit();
    assert_eq!(audit.iter().find(|write| write.resource == "pods/eviction").unwrap().user, "system:node:w1");
}

#[tokio::test]
async fn a_certificate_near_its_end_is_renewed_once_without_a_drain_or_a_watch() {
    let lab = Lab::start().await;
    add_edge_pool(&lab, "").await;
    let host = joined_machine(&lab, "w1").await;
    run_pod(&lab, "tenant", "w1").await;
    let process = k3s_process(&host);

    succeeded(shell(&lab, &host, "systemctl stop muster-agent").await);
    let old = lab.cluster.node_identity("w1", 340).unwrap();
    host.write(CERTIFICATE, &old.certificate).unwrap();
    host.write(&CERTIFICATE.replace(".crt", ".key"), &old.key).unwrap();
    lab.cluster.front.fail(|request| request.user == Some("system:node:w1") && request.path.contains("muster.k3s"));
    succeeded(shell(&lab, &host, "systemctl start muster-agent").await);

    let in_eleven_months = jiff::Timestamp::now() + jiff::SignedDuration::from_hours(335 * 24);
    let is_renewed = async || {
        let status: Value =
            serde_json::from_str(&shell(&lab, &host, "muster-agent status --json").await.stdout).unwrap();
        status["certificateExpires"].text().parse().is_ok_and(|expires: jiff::Timestamp| expires > in_eleven_months)
    };
    lab.eventually("there is a new certificate", is_renewed).await;
    assert_ne!(k3s_process(&host), process);

    // The new certificate starts when the cluster's old CA does, and is not due for all that.
    lab.cluster.front.recover();
    succeeded(shell(&lab, &host, "systemctl restart muster-agent").await);
    lab.patch("machines/status", "w1", json!({"status": {"stage": "Connected"}})).await;
    ready(&lab, "w1").await;
    assert_eq!(host.log("muster-agent").matches("restarting k3s").count(), 1);
    assert!(!is_cordoned(&lab, "w1").await && !lab.get("pods", "tenant").await.unwrap().is_deleting());
}
