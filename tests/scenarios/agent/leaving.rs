//! `muster-agent status`, `drain` and `leave`, and what becomes of a name afterwards.

use super::*;

#[tokio::test]
async fn a_person_drains_and_leaves_and_a_fresh_machine_takes_the_name() {
    let lab = Lab::start().await;
    add_edge_pool(&lab, "").await;
    let host = lab.fleet.add_machine("shed", Hardware::default()).await.unwrap();
    succeeded(shell(&lab, &host, &invite(&lab, "--pool edge --name w1").await).await);
    let agent = async |arguments: &str| shell(&lab, &host, &format!("muster-agent {arguments}")).await;
    let status = succeeded(agent("status").await);
    assert!(status.contains("Ready") && status.contains(lab.cluster.k3s_version()), "{status}");

    run_pod(&lab, "first", "w1").await;
    succeeded(agent("drain").await);
    assert!(is_cordoned(&lab, "w1").await && lab.get("pods", "first").await.is_none());
    succeeded(agent("drain --undo").await);
    assert!(!is_cordoned(&lab, "w1").await);

    run_pod(&lab, "guarded", "w1").await;
    lab.apply(&manifest::budget("guarded", 1)).await;
    let is_counted =
        async || lab.get("poddisruptionbudgets", "guarded").await.unwrap()["status"]["currentHealthy"] == 1;
    lab.eventually("the budget is in force", is_counted).await;
    assert_refused(agent("leave --timeout 1s").await, "disruption budget");
    assert!(!is_cordoned(&lab, "w1").await && host.unit("k3s-agent").process.is_some());

    lab.delete("poddisruptionbudgets", "guarded").await;
    let kept = ["/var/lib/rancher/k3s/storage/volume/data", "/var/lib/kubelet/pods/1/mount/data"];
    kept.iter().for_each(|path| host.write(path, "kept").unwrap());
    host.write("/proc/self/mounts", "/dev/sdb /var/lib/kubelet/pods/1/mount ext4 rw 0 0\n").unwrap();
    host.write("/etc/systemd/resolved.conf.d/muster.conf", "# from user data").unwrap();
    succeeded(agent("leave").await);
    assert!(
        lab.workers().await.is_empty() && lab.list("machines").await.is_empty() && lab.list("pods").await.is_empty()
    );
    let files = succeeded(shell(&lab, &host, "find etc usr var/lib -type f ! -path 'var/lib/cloud/*' | sort").await);
    assert_eq!(files, format!("etc/hostname\netc/machine-id\n{}\n{}\n", &kept[1][1..], &kept[0][1..]));

    let fresh = joined_machine(&lab, "w1").await;
    lab.cluster.front.fail(|request| request.user == Some("system:node:w1"));
    assert_refused(shell(&lab, &fresh, "muster-agent leave").await, "Nothing was removed");
    let shown = succeeded(shell(&lab, &fresh, "muster-agent leave --force").await);
    assert!(shown.contains("kubectl delete mm w1") && !fresh.path("/usr/local/bin/k3s").exists(), "{shown}");
}

#[tokio::test]
async fn deleting_the_machine_drains_it_and_leaves_the_rest_to_its_owner() {
    let lab = Lab::start().await;
    add_edge_pool(&lab, "").await;
    let host = joined_machine(&lab, "w1").await;
    run_pod(&lab, "tenant", "w1").await;
    lab.delete("machines", "w1").await;
    lab.gone("w1").await;
    let audit = lab.cluster.audit();
    let eviction = audit.iter().find(|write| write.resource == "pods/eviction" && write.succeeded()).unwrap();
    assert_eq!((eviction.name.as_str(), eviction.user.as_str()), ("tenant", "system:node:w1"));

    let advises = async || shell(&lab, &host, "muster-agent status").await.stdout.contains("run `muster-agent leave`");
    lab.eventually("the agent says what is left to do", advises).await;
    succeeded(shell(&lab, &host, "muster-agent leave").await);
    assert!(host.unit("k3s-agent").process.is_none() && lab.workers().await.is_empty());
}

#[tokio::test]
async fn a_snapshot_neither_drains_its_original_nor_leaves_for_it() {
    let lab = Lab::start().await;
    add_edge_pool(&lab, "").await;
    let at_hetzner = |id: &str| Hardware { vendor: "Hetzner".to_owned(), serial: id.to_owned(), ..Hardware::default() };
    let original = lab.fleet.add_machine("w1", at_hetzner("41")).await.unwrap();
    succeeded(shell(&lab, &original, &invite(&lab, "--pool edge --name w1").await).await);
    run_pod(&lab, "tenant", "w1").await;

    let copy = lab.fleet.add_machine("copy", at_hetzner("42")).await.unwrap();
    // So that no file changes under the copy.
    succeeded(shell(&lab, &original, "systemctl stop muster-agent").await);
    let disk = "etc/muster etc/rancher etc/systemd var/lib/muster var/lib/rancher usr/local";
    succeeded(shell(&lab, &original, &format!("cp --archive --parents {disk} '{}'", copy.root().display())).await);
    assert_refused(shell(&lab, &copy, "muster-agent drain").await, "snapshot of another server");
    assert!(succeeded(shell(&lab, &copy, "muster-agent leave").await).contains("left alone"));

    assert!(
        !copy.path("/var/lib/muster").exists() && !copy.path("/var/lib/rancher/k3s/agent/client-kubelet.key").exists()
    );
    ready(&lab, "w1").await;
    assert!(!is_cordoned(&lab, "w1").await && !lab.get("pods", "tenant").await.unwrap().is_deleting());
}

#[tokio::test]
async fn a_live_node_is_never_displaced_and_a_stale_password_is_named() {
    let lab = Lab::start().await;
    add_edge_pool(&lab, "").await;
    let first = joined_machine(&lab, "w1").await;
    assert_refused(muster(&lab, "invite --pool edge --name w1").await, "is alive");

    let before = ready(&lab, "w1").await;
    first.power_off();
    age_silence(&lab, "w1").await;
    let (rebuilt, line) = (own_machine(&lab, "w1").await, invite(&lab, "--pool edge --name w1").await);
    assert_refused(shell(&lab, &rebuilt, &line).await, "delete secret w1.node-password.k3s");
    complaint(&lab, "w1", "w1.node-password.k3s").await;
    assert_eq!(lab.get("nodes", "w1").await.unwrap()["spec"]["providerID"], before["spec"]["providerID"]);

    lab.delete("nodes", "w1").await;
    let is_free = async || lab.get("secrets", "kube-system/w1.node-password.k3s").await.is_none();
    lab.eventually("k3s has dropped the password with the Node", is_free).await;
    succeeded(shell(&lab, &rebuilt, &line).await);
    assert_ne!(ready(&lab, "w1").await["spec"]["providerID"], before["spec"]["providerID"]);
}
