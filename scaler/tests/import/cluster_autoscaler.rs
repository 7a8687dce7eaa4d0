use std::io::Write;

use base64::{Engine, prelude::BASE64_STANDARD};
use flate2::{Compression, write::GzEncoder};
use serde_json::{Value, json};

use super::{AUTOSCALER, assert_mentions, import, spec};

fn packed(text: &str) -> String {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    BASE64_STANDARD.encode(encoder.finish().unwrap())
}

/// The documents and notes for the pool `burst` with this image and user data.
fn with_cloud_init(image: &str, cloud_init: &str) -> (Vec<Value>, String) {
    let config = json!({"imagesForArch": {"amd64": image}, "nodeConfigs": {"burst": {"cloudInit": cloud_init}}});
    let config = BASE64_STANDARD.encode(config.to_string());
    let values = format!("{}extraEnv: {{HCLOUD_CLUSTER_CONFIG: {config}}}", include_str!("cases/helm-values.yaml"));
    import(&["cluster-autoscaler"], &values).unwrap()
}

#[test]
fn helm_values_are_found_in_a_file_of_their_own_or_in_a_releases_object() {
    let values = include_str!("cases/helm-values.yaml");
    let pool = json!({
        "max": 5, "node": {"labels": {"hcloud/node-group": "burst"}},
        "hetzner": {"serverTypes": ["cx33"], "locations": ["nbg1"]},
    });
    let indented = values.replace('\n', "\n    ");
    for file in [
        values.to_owned(),
        format!("cluster-autoscaler:\n    {indented}"),
        format!("apiVersion: helm.toolkit.fluxcd.io/v2\nkind: HelmRelease\nspec:\n  values:\n    {indented}"),
        format!("apiVersion: helm.cattle.io/v1\nkind: HelmChart\nspec:\n  valuesContent: |\n    {indented}"),
    ] {
        assert_eq!(*spec(&import(&["cluster-autoscaler"], &file).unwrap().0, "NodePool", "burst"), pool, "{file}");
    }
    for file in ["cloudProvider: hetzner".to_owned(), format!("{values}---\n{values}")] {
        assert_mentions(&import(&["cluster-autoscaler"], &file).unwrap_err(), &["helm template"]);
    }
}

#[test]
fn helm_values_bring_their_flags_variables_and_secrets() {
    let more = "
extraArgs: {scale-down-enabled: false, scale-down-unready-time: 1h, skip-nodes-with-local-storage: }
extraEnv: {HCLOUD_TOKEN: hush, HCLOUD_IMAGE: 007, HCLOUD_ENDPOINT: hush}
extraEnvSecrets:
  HCLOUD_NETWORK: {name: hcloud, key: network}
  HCLOUD_FIREWALL: {name: hcloud, key: misspelt}
---
{apiVersion: v1, kind: Secret, metadata: {name: hcloud}, stringData: {network: shop}}";
    let file = format!("{}{more}", include_str!("cases/helm-values.yaml"));
    let (documents, notes) = import(&["cluster-autoscaler"], &file).unwrap();
    let pool = spec(&documents, "NodePool", "burst");
    assert_eq!([&pool["hetzner"]["image"], &pool["hetzner"]["network"]], ["007", "shop"]);
    assert_eq!([&pool["scaleDown"]["maxAtOnce"], &pool["repair"]["notReadyFor"]], ["0", "1h"]);
    assert_mentions(&notes, &["HCLOUD_ENDPOINT", "has no key misspelt", "emptyDir"]);
}

#[test]
fn variables_in_arguments_are_filled_in() {
    let file = AUTOSCALER.replace("FSN1:web", "FSN1:$(HCLOUD_SSH_KEY)");
    assert_eq!(spec(&import(&["cluster-autoscaler"], &file).unwrap().0, "NodePool", "admin")["max"], 10);
}

#[test]
fn kube_hetzners_snapshot_is_dropped_and_its_node_settings_are_kept() {
    let k3s = json!({
        "token": "hush", "node-label": ["k3s_upgrade=true", "team=web"],
        "node-taint": ["node.cilium.io/agent-not-ready:NoExecute", "team=web:NoSchedule"],
        "kubelet-arg": ["volume-plugin-dir=/var/lib/x", "kube-reserved=cpu=50m,memory=1Gi"],
    });
    let file = |path, text: &str| json!({"path": path, "encoding": "base64", "content": BASE64_STANDARD.encode(text)});
    let files = [
        file("/tmp/config.yaml", &k3s.to_string()),
        file("/etc/rancher/k3s/registries.yaml", "mirrors: {ghcr.io: }"),
        file("/var/pre_install/install-k3s-agent.sh", "hush"),
    ];
    let part = format!("#cloud-config\nwrite_files: {}", json!(files));
    let message = format!("Content-Type: multipart/mixed\r\n\r\n--B\r\nMime-Version: 1.0\r\n\r\n{part}\r\n--B--\r\n");
    let (documents, notes) = with_cloud_init("4711", &packed(&message));
    let node = json!({
        "labels": {"hcloud/node-group": "burst", "team": "web"}, "profile": "burst",
        "reserved": {"cpu": "50m", "memory": "1Gi"},
        "taints": [{"key": "team", "value": "web", "effect": "NoSchedule"}],
        "startupTaints": [{"key": "node.cilium.io/agent-not-ready", "effect": "NoExecute"}],
    });
    let pool = spec(&documents, "NodePool", "burst");
    assert_eq!([&pool["node"], &pool["hetzner"]["image"]], [&node, &Value::Null]);
    assert_eq!(*spec(&documents, "NodeProfile", "burst"), json!({"registries": {"mirrors": {"ghcr.io": {}}}}));
    assert_mentions(&notes, &["the image 4711. It is a MicroOS", "volume-plugin-dir", "k3s_upgrade"]);
}

#[test]
fn k3s_flags_are_found_in_a_script_that_cloud_init_writes() {
    let script = r#"K3S_TOKEN=hush sh -s - --kubelet-arg "system-reserved=memory=1Gi" \
        --node-label "team=web" --node-label zone=$ZONE --node-taint=gpu:NoSchedule
        # --node-label old=yes
        cat >/etc/rancher/k3s/registries.yaml <<\EOF
        mirrors:
          "*":
        EOF"#;
    let file = json!({"path": "/etc/init-0.sh", "encoding": "gzip+base64", "content": packed(script)});
    let (documents, notes) =
        with_cloud_init("ubuntu-24.04", &format!("#cloud-config\nwrite_files: [{file}]\npackages: [nfs-common]"));
    let node = json!({
        "labels": {"hcloud/node-group": "burst", "team": "web"}, "profile": "burst",
        "reserved": {"cpu": "0", "memory": "1Gi"}, "taints": [{"key": "gpu", "effect": "NoSchedule"}],
    });
    assert_eq!(spec(&documents, "NodePool", "burst")["node"], node);
    assert_mentions(&spec(&documents, "NodeProfile", "burst").to_string(), &["nfs-common", r#""mirrors":{"*":{}}"#]);
    assert_mentions(&notes, &["node-label zone", "the commands and files of cloud-init"]);

    let (_, notes) = with_cloud_init("ubuntu-24.04", &packed(&"0".repeat(5 << 20)));
    assert_mentions(&notes, &["cannot read all of the cloud-init of pool burst"]);
}

#[test]
fn k3s_settings_are_found_in_a_configuration_that_a_script_writes() {
    let user_data = "#cloud-config
runcmd:
- |
  cat > /tmp/config.yaml <<EOF
  a: b
  $MORE
  EOF
  # cat >> /etc/rancher/k3s/config.yaml <<OLD
  cat > /etc/rancher/k3s/config.yaml <<EOF
  token: $TOKEN
  node-label: [team=ci]
  EOF
  cat <<'END' >/etc/rancher/k3s/config.yaml.d/taints.yaml
  node-taint:
  - ci:NoSchedule
  END";
    let (documents, _) = with_cloud_init("ubuntu-24.04", user_data);
    let node = &spec(&documents, "NodePool", "burst")["node"];
    assert_eq!(
        (&node["labels"]["team"], &node["taints"]),
        (&json!("ci"), &json!([{"key": "ci", "effect": "NoSchedule"}]))
    );
}

#[test]
fn names_that_hetzner_k3s_sets_for_things_that_it_has_not_made_are_left_out() {
    let hetzner = |has_network: bool, more_files: &[Value]| {
        let script = format!(
            "if [ \"{has_network}\" = \"true\" ]; then\n  echo \"Using Hetzner private network\" >/var/log/hetzner-k3s.log"
        );
        let script = json!({"path": "/etc/init-0.sh", "encoding": "gzip+base64", "content": packed(&script)});
        let cloud_init = format!("#cloud-config\n{}", json!({"write_files": ([more_files, &[script]].concat())}));
        let variables = json!({
            "HCLOUD_CLOUD_INIT": BASE64_STANDARD.encode(cloud_init),
            "HCLOUD_NETWORK": "shop", "HCLOUD_FIREWALL": "shop", "HCLOUD_SSH_KEY": "shop",
        });
        let values = format!("{}extraEnv: {variables}", include_str!("cases/helm-values.yaml"));
        let (documents, _) = import(&["cluster-autoscaler"], &values).unwrap();
        json!(["network", "firewalls", "sshKeys"].map(|field| &spec(&documents, "NodePool", "burst")["hetzner"][field]))
    };
    assert_eq!(hetzner(true, &[]), json!(["shop", ["shop"], null]));
    assert_eq!(
        hetzner(false, &[json!({"path": "/usr/local/bin/firewall.sh", "content": ""})]),
        json!(["", null, null])
    );
}

#[test]
fn other_settings_of_k3s_in_cloud_init_are_named() {
    let k3s = json!({"token": "hush", "prefer-bundled-bin": true}).to_string();
    let files = json!({"write_files": [{"path": "/tmp/config.yaml", "content": k3s}]});
    let (_, notes) = with_cloud_init("debian-12", &format!("#cloud-config\n{files}"));
    assert!(notes.contains("k3s's prefer-bundled-bin") && !notes.contains("k3s's token"), "{notes}");
}
