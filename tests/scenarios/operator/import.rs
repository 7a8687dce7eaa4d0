use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use muster_lab::{Json, Lab, NETWORK, manifest};
use serde_json::{Value, json};

use super::succeeds;

#[tokio::test]
async fn a_cluster_autoscaler_with_23_pools_is_imported_applied_and_scales() {
    let lab = Lab::start().await;
    let names: Vec<_> = (1..=23).map(|number| format!("team-{number}")).collect();
    let cloud_init =
        format!("#cloud-config\nruncmd: [join {}]\n{}", lab.cluster.agent_token(), "# step\n".repeat(2000));
    let config = |name: &String| {
        let taints = json!([{"key": "team", "value": name, "effect": "NoSchedule"}]);
        (name.clone(), json!({"cloudInit": cloud_init, "labels": {"team": name}, "taints": taints}))
    };
    let config =
        json!({"imagesForArch": {"amd64": "ubuntu-24.04"}, "nodeConfigs": names.iter().map(config).collect::<Value>()});
    let secret = json!({
        "apiVersion": "v1", "kind": "Secret", "metadata": {"name": "hcloud", "namespace": "default"},
        "stringData": {
            "HCLOUD_TOKEN": lab.hetzner.token(), "HCLOUD_NETWORK": NETWORK,
            "HCLOUD_CLUSTER_CONFIG": BASE64_STANDARD.encode(config.to_string()),
        },
    });
    lab.cluster.admin.create(&secret).await.unwrap();
    let container = json!({
        "name": "main", "image": "example.invalid/cluster-autoscaler", "envFrom": [{"secretRef": {"name": "hcloud"}}],
        "args": names.iter().map(|name| format!("--nodes=0:3:CX33:HEL1:{name}")).collect::<Value>(),
    });
    lab.apply(&manifest::deployment("old-scaler", 0, "1m", &json!({"spec": {"containers": [container]}}).to_string()))
        .await;

    let pools = succeeds(&lab, &["import", "cluster-autoscaler"]).await;
    assert!(!pools.contains(&lab.hetzner.token()) && !pools.contains(&lab.cluster.agent_token()), "{pools}");
    let file = lab.folder().join("pools.yaml");
    std::fs::write(&file, pools).unwrap();
    let applied = lab.kubectl(&["apply", "-f", &file.to_string_lossy()]).await;
    assert_eq!((applied.code, lab.list("nodepools").await.len()), (0, 23), "{}", applied.stderr);

    // The API server also takes what the other tools' files become: profiles, registries, members and reservations.
    let samples = concat!(env!("CARGO_MANIFEST_DIR"), "/../scaler/tests/import");
    for (tool, sample) in [
        ("hetzner-k3s", "hetzner-k3s.yaml"),
        ("kube-hetzner", "kube.tf"),
        ("kube-hetzner", "cases/per-node-settings.tf"),
    ] {
        let pools = succeeds(&lab, &["import", tool, "--buy-static", "-f", &format!("{samples}/{sample}")]).await;
        std::fs::write(&file, pools).unwrap();
        let applied = lab.kubectl(&["apply", "--dry-run=server", "-f", &file.to_string_lossy()]).await;
        assert_eq!(applied.code, 0, "{sample}: {}", applied.stderr);
    }

    for team in ["team-2", "team-23"] {
        let pinned = format!("spec: {{nodeSelector: {{team: {team}}}, tolerations: [{{key: team, value: {team}}}]}}");
        lab.apply(&manifest::deployment(team, 1, "1", &pinned)).await;
    }
    for team in ["team-2", "team-23"] {
        let node = lab.get("nodes", lab.running(team, 1).await[0].node()).await.unwrap();
        assert_eq!(node.taint("team").unwrap()["value"], team);
        let server = lab.hetzner.server(node.name()).unwrap();
        assert_eq!((server.server_type.as_str(), server.location.name, server.networks.len()), ("cx33", "hel1", 1));
    }
    assert_eq!(lab.orders().len(), 2);
}
