//! `muster verify`, when things go wrong. Getting started has it when they go right.

use std::time::Duration;

use muster_lab::fleet::Boot;
use muster_lab::installer::{Installer, Like};
use muster_lab::process::{Process, read_log};
use muster_lab::{Json, Lab, manifest};
use serde_json::{Value, json};

use super::{assert_has, ingress_addresses, lab_like, returned_addresses, set_default_profile};

/// Nothing but `muster verify` would return this pool's servers.
const KEEPS_SERVERS: &str = "scaleDown: {maxAtOnce: 0}";

/// All that it printed.
async fn failure(lab: &Lab, arguments: &[&str]) -> String {
    let output = lab.muster(&[&["verify", "--yes"], arguments].concat()).await;
    assert_eq!(output.code, 1, "{}{}", output.stdout, output.stderr);
    assert!(lab.servers().is_empty());
    output.stdout + &output.stderr
}

async fn its_pods(lab: &Lab) -> Vec<Value> {
    lab.list("pods?labelSelector=muster.k3s/verifying").await
}

async fn no_pod_is_left(lab: &Lab) {
    lab.eventually("its pods are gone", async || its_pods(lab).await.is_empty()).await;
}

#[tokio::test]
async fn each_fault_is_named_with_its_remedy_and_the_server_goes_back() {
    let lab = lab_like(Installer::K3s).await;
    lab.apply(&manifest::pool("workers", KEEPS_SERVERS)).await;
    let unanswered = lab.muster(&["verify"]).await;
    assert_has(&unanswered.stdout, &["one cx23 in fsn1", "0.0096 EUR"]);
    assert_has(&unanswered.stderr, &["nothing was changed"]);
    assert_has(&failure(&lab, &["--pod-image", "example.invalid/busybox"]).await, &["cannot be pulled", "--pod-image"]);
    assert!(lab.orders().is_empty());

    let own_registry = failure(&lab, &["--pod-image", "registry.internal/busybox"]).await;
    assert_has(&own_registry, &["failed  Image pull", "registries in NodeProfile default"]);

    let version_of_ingress = async || lab.get("services", "kube-system/traefik").await.unwrap()["metadata"].take();
    let (ingress, untouched) = (ingress_addresses(&lab).await, version_of_ingress().await);
    lab.patch("nodepools", "workers", json!({"spec": {"hetzner": {"addresses": {"externalIP": true}}}})).await;
    assert_has(&failure(&lab, &[]).await, &["failed  Services", "kube-system/traefik", "externalIP"]);
    assert_eq!(version_of_ingress().await, untouched);

    set_default_profile(&lab, json!({"k3sConfig": {"flannel-iface": "enp7s0"}, "beforeJoin": [": hunter2"]})).await;
    let path = lab.folder().join("report.json");
    let output = failure(&lab, &["--report", path.to_str().unwrap()]).await;
    assert_has(&output, &["failed  Pod network: flannel is on the wrong interface", "ok      API server", &ingress[0]]);
    let text = std::fs::read_to_string(path).unwrap();
    let report: Value = serde_json::from_str(&text).unwrap();
    assert_has(report["error"].text(), &["wrong interface", "<public address>"]);
    assert_eq!((&report["passed"], &report["versions"]["k3s"]), (&json!(false), &json!(lab.cluster.k3s_version())));
    for hidden in [&ingress[0], &returned_addresses(&lab).0, &lab.hetzner.token(), "hunter2"] {
        assert!(!text.contains(hidden), "{hidden} is in {text}");
    }
    assert_eq!(lab.hetzner.deleted().len(), 3);
    no_pod_is_left(&lab).await;
}

#[tokio::test]
async fn taints_that_stay_are_named_and_a_failed_ready_when_is_not_waited_out() {
    let lab = lab_like(Installer::K3s).await;
    let never_removed = "node: {startupTaints: [{key: example.com/warming, effect: NoSchedule}]}";
    lab.apply(&manifest::pool("workers", &format!("{{{never_removed}, {KEEPS_SERVERS}}}"))).await;
    let own_taint =
        json!({"path": "/etc/rancher/k3s/config.yaml.d/zz-gpu.yaml", "content": "node-taint+: [gpu=yes:NoSchedule]"});
    set_default_profile(&lab, json!({"files": [own_taint]})).await;
    lab.apply("{apiVersion: v1, kind: ResourceQuota, metadata: {name: cpu}, spec: {hard: {limits.cpu: 4}}}").await;
    lab.eventually("the quota is in force", async || {
        lab.get("resourcequotas", "cpu").await.unwrap()["status"]["used"].is_object()
    })
    .await;
    let output = lab.muster(&["verify", "--yes"]).await;
    assert_eq!(output.code, 0, "{}{}", output.stdout, output.stderr);
    assert_has(&output.stdout, &["works for pods that tolerate", "example.com/warming", "gpu=yes:NoSchedule"]);

    set_default_profile(&lab, json!({"readyWhen": ["false"]})).await;
    assert_has(&failure(&lab, &[]).await, &["failed  Join", "has failed its readyWhen", "readyWhen[0]"]);
}

#[tokio::test]
async fn the_server_goes_back_after_an_interruption_and_after_kill_9() {
    let lab = Lab::options().like(Like::new(Installer::K3s)).listing_often().start().await;
    lab.apply(&manifest::pool("workers", &format!("{{max: 1, {KEEPS_SERVERS}}}"))).await;
    lab.fleet.before_boot(|_, _| Boot::Held);
    let start = async |log: &str| {
        let (mut command, log) = (lab.scaler.command(), lab.folder().join(log));
        command.env("KUBECONFIG", lab.cluster.admin_kubeconfig()).args(["verify", "--yes"]);
        let process = Process::spawn(&mut command, &log).unwrap();
        lab.eventually("it has its server", async || read_log(&log).contains("ok      Order")).await;
        assert!(!its_pods(&lab).await.is_empty());
        (process, log)
    };

    let (process, log) = start("interrupted.log").await;
    let pid = rustix::process::Pid::from_raw(process.id() as i32).unwrap();
    rustix::process::kill_process(pid, rustix::process::Signal::INT).unwrap();
    assert_eq!(lab.eventually("it has ended", async || process.status()).await.code(), Some(1));
    assert_has(&read_log(&log), &["interrupted", "ok      Return"]);
    assert!(lab.servers().is_empty());

    drop(start("killed.log").await);
    lab.fleet.release().await.unwrap();
    let name = lab.servers()[0].name.clone();
    lab.event(&name, "Verifying").await;
    lab.eventually("it has joined", async || lab.get("nodes", &name).await.is_some_and(|node| node.is_ready())).await;
    let refused = lab.muster(&["verify", "--yes"]).await;
    assert_has(&refused.stderr, &["at its max"]);
    lab.hetzner.set_age(&name, Duration::from_secs(46 * 60));
    lab.gone(&name).await;
    no_pod_is_left(&lab).await;
    lab.scaler_has_looked().await;
    assert_eq!(lab.orders().len(), 2);
}
