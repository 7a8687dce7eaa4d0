use muster_lab::hetzner::Power;
use muster_lab::host::{Hardware, Phase};
use muster_lab::{CloudController, Json, Lab, manifest};
use serde_json::json;

/// A script that installs k3s with this configuration, as someone without Muster would.
fn install(lab: &Lab, token: &str, config: &str) -> String {
    let server = lab.cluster.front.url();
    format!(
        r#"#!/bin/sh
set -eu
cd "$MUSTER_ROOT"
mkdir -p etc/rancher/k3s
curl -fsS -o usr/local/bin/k3s "$MUSTER_K3S_MIRROR/v1.34.3%2Bk3s1/k3s"
chmod +x usr/local/bin/k3s
cat >etc/rancher/k3s/config.yaml <<END
server: {server}
token: {token}
{config}
END
printf '[Service]\nType=notify\nRestart=always\nExecStart=/usr/local/bin/k3s agent\n' >etc/systemd/system/k3s-agent.service
systemctl enable --now k3s-agent
"#
    )
}

#[tokio::test]
async fn a_posted_server_boots_joins_runs_pods_and_outlives_its_token() {
    let lab = Lab::options().without_scaler().start().await;
    let token = lab.cluster.bootstrap_token().await.unwrap();
    let config = "flannel-iface: enp7s0\nkubelet-arg: [cloud-provider=external, system-reserved=cpu=100m]";
    let network = lab.hetzner.with(|project| project.all("networks")[0]["id"].clone());
    let order = json!({
        "name": "w1", "server_type": "cx33", "image": "ubuntu-24.04", "location": "nbg1", "networks": [network],
        "user_data": install(&lab, &lab.cluster.secure_token(&token), config),
    });
    assert_eq!(super::hetzner::call(&lab.hetzner, "POST", "/servers", order).await.0, 201);

    lab.apply(&manifest::deployment("web", 1, "3900m", "")).await;
    lab.eventually("the pod runs", async || lab.list("pods").await.iter().any(Json::is_ready)).await;
    let node = lab.get("nodes", "w1").await.unwrap();
    assert_eq!(node["spec"]["providerID"], format!("hcloud://{}", lab.servers()[0].id));
    assert_eq!(node.label("topology.kubernetes.io/zone"), Some("nbg1-dc3"));
    assert_eq!(node["status"]["capacity"]["memory"], "7944076Ki");
    assert_eq!(node["status"]["allocatable"]["cpu"], "3900m");
    let audit = lab.cluster.audit();
    let registration = audit.iter().find(|write| write.resource == "nodes" && write.name == "w1").unwrap();
    assert_eq!(registration.user, "system:node:w1");

    lab.delete("secrets", &format!("kube-system/bootstrap-token-{}", &token[..6])).await;
    let host = lab.host("w1").await;
    let config = host.read("/etc/rancher/k3s/config.yaml").unwrap().replace(&token, "abcdef.0123456789abcdef");
    host.write("/etc/rancher/k3s/config.yaml", &format!("{config}node-label: [a=b]\nnode-taint: ['a:NoSchedule']"))
        .unwrap();
    host.reboot().await.unwrap();
    lab.eventually("k3s is back", async || host.unit("k3s-agent").phase == Phase::Running).await;
    let node = lab.get("nodes", "w1").await.unwrap();
    assert_eq!((node.label("a"), node.taint("a")), (Some("b"), None));

    lab.scale("web", 0).await;
    lab.eventually("the pod is gone", async || lab.list("pods").await.is_empty()).await;
    lab.hetzner.switch("w1", Power::Delete);
    lab.eventually("the machine is off", async || host.unit("k3s-agent").phase == Phase::Inactive).await;
    let silent = json!({"conditions": [{"type": "Ready", "status": "Unknown"}]});
    lab.cluster.admin.merge_status("nodes", "w1", silent).await.unwrap();
    lab.eventually("the cloud controller deletes the Node", async || lab.workers().await.is_empty()).await;
}

#[tokio::test]
async fn k3s_refuses_what_the_real_one_refuses() {
    let lab = Lab::options().without_scaler().cloud_controller(CloudController::Embedded).start().await;
    let good = lab.cluster.agent_token();
    let first = lab.fleet.add_machine("taken", Hardware::default()).await.unwrap();
    let script = first.run(&install(&lab, &good, "")).unwrap();
    assert!(lab.eventually("k3s has started", async || script.status()).await.success());
    let has_provider_id = async || lab.get("nodes", "taken").await.unwrap()["spec"]["providerID"] == "k3s://taken";
    lab.eventually("the embedded cloud controller names the node", has_provider_id).await;

    let other_ca = format!("K10{}::node:secret", "0".repeat(64));
    for (token, config, complaint) in [
        (good.as_str(), "node-label: [node-role.kubernetes.io/db=true]", "unknown 'kubernetes.io'"),
        (&good, "node-taint: ['a=b:Never']", "invalid taint spec"),
        (&good, "flannel-iface: enp7s0", "no such network interface"),
        (&good, "node-ip: '2001:db8::1'", "same IP version"),
        (&good, "node-lables: [a=b]", "not defined"),
        (&good, "node-name: taken", "Node password rejected"),
        (&other_ca, "", "CA hash does not match"),
        ("abcdef.0123456789abcdef", "", "answered 401"),
    ] {
        let host =
            lab.fleet.add_machine(&format!("refused-{}", lab.fleet.hosts().len()), Hardware::default()).await.unwrap();
        host.run(&install(&lab, token, config)).unwrap();
        lab.eventually(&format!("k3s says {complaint}"), async || host.log("k3s-agent").contains(complaint)).await;
        host.power_off();
    }
    assert_eq!(lab.workers().await.len(), 1);
}
