use muster_lab::{Json, Lab, manifest};
use serde_json::{Value, json};

use super::succeeds;

#[tokio::test]
async fn doctor_passes_a_sound_cluster_and_names_each_fault_with_its_fix() {
    let lab = Lab::options().without_scaler().scaler_env("MUSTER_SSH_KEYS", "admin").start().await;
    lab.hetzner.with(|project| project.add_ssh_key("admin"));
    lab.scaler.set_env("MUSTER_FIREWALLS", "nodes");
    lab.hetzner.with(|project| project.add_firewall("nodes"));
    lab.apply(&manifest::pool("sound", "")).await;
    let alone = lab.muster(&["doctor"]).await;
    assert!(alone.code == 1 && alone.stdout.starts_with("problem  Scaler: no scaler leads"), "{}", alone.stdout);
    lab.scaler.start().await.unwrap();
    let report = succeeds(&lab, &["doctor"]).await;
    assert!(report.lines().count() == 14 && report.lines().all(|line| line.starts_with("ok ")), "{report}");

    lab.scaler.stop().await.unwrap();
    let (snapshot, read_only) = lab.hetzner.with(|project| {
        project.add_network("trap", "10.0.0.0/8", &["10.42.0.0/24", "10.43.0.0/24"]);
        let crowded = project.add_network("crowded", "10.0.0.0/16", &["10.0.0.0/24"]);
        for number in 0..95 {
            project.add_server(json!({"name": format!("other-{number}"), "networks": [crowded]}));
        }
        project.deprecate_image("debian-12", "2999-07-01T00:00:00Z".parse().unwrap());
        let retiring = project.catalog.server_types.iter_mut().find(|it| it["name"] == "cx33").unwrap();
        for location in retiring["locations"].as_array_mut().unwrap() {
            location["deprecation"] =
                json!({"announced": "2026-01-01T00:00:00Z", "unavailable_after": "2999-06-01T00:00:00Z"});
        }
        (project.add_snapshot("x86", json!({})), project.read_only_token.clone())
    });
    for (name, hetzner) in [
        ("mixed", format!("serverTypes: [cx23, cax11], image: {snapshot}").as_str()),
        ("keyless", "sshKeys: []"),
        ("open", "firewalls: []"),
        ("aging", "image: debian-12"),
        ("mistyped", "sshKeys: [admn]"),
        ("retiring", "serverTypes: [cx33, cx99]"),
        ("abroad", "serverTypes: [ccx13], locations: [fsn1, ash]"),
        ("trapped", "network: trap"),
        ("crowded", "network: crowded"),
        ("private", "publicIPv4: false"),
    ] {
        lab.apply(&manifest::pool(name, &format!("hetzner: {{{hetzner}}}"))).await;
    }
    let image = "spec: {containers: [{name: main, image: example.invalid/cluster-autoscaler}]}";
    lab.apply(&manifest::deployment("old-scaler", 1, "1m", image)).await;
    lab.delete("rolebindings", "kube-system/muster:tickets").await;
    lab.scaler.set_env("HCLOUD_TOKEN", &read_only);

    let findings = async || {
        let output = lab.muster(&["doctor", "-o", "json"]).await;
        assert_eq!(output.code, 1, "{}", output.stdout);
        serde_json::from_str::<Value>(&output.stdout).unwrap()["findings"].take()
    };
    let found = findings().await;
    for (check, severity, detail, fix) in [
        ("Scaler", "Problem", "no scaler leads since", "Deployment"),
        ("Token", "Problem", "only read", "Read & Write"),
        ("Rbac", "Problem", "create secrets in kube-system", "install"),
        ("Autoscalers", "Problem", "default/old-scaler", "--replicas=0"),
        ("Pools", "Problem", &format!("image {snapshot} for arm"), "create it"),
        ("Pools", "Problem", "pool trapped: the address for pod traffic of node control-plane", "hetzner.network"),
        ("Pools", "Problem", "SSH key admn", "create it"),
        ("Pools", "Problem", "pool private: k3s cannot be downloaded", "mirror"),
        ("SshKeys", "Warning", "pool keyless", "sshKeys"),
        ("Firewalls", "Warning", "pool open", "hetzner.firewalls"),
        ("Pools", "Warning", "cannot be ordered after 2999-07-01", "hetzner.image"),
        ("ServerTypes", "Warning", "cx33 in fsn1 on 2999-06-01", "serverTypes"),
        ("ServerTypes", "Warning", "no server type cx99", "serverTypes"),
        ("NetworkZone", "Problem", "ash is in the zone us-east", "take ash out"),
        ("NetworkRoom", "Warning", "room for 5 more servers", "WireGuard"),
        ("AddressRanges", "Problem", "pod range 10.42.0.0/16", "hetzner.subnet"),
        ("AddressRanges", "Problem", "service range 10.43.0.0/16", "hetzner.subnet"),
    ] {
        let fits = |it: &Value| {
            (it["check"].text(), it["severity"].text()) == (check, severity)
                && it["detail"].text().contains(detail)
                && it["fix"].text().contains(fix)
        };
        assert!(found.items().iter().any(fits), "no {check} finding on {detail} in {found:#}");
    }
    assert!(!found.to_string().contains("pool sound"), "{found:#}");

    lab.scaler.set_env("HCLOUD_TOKEN", "revoked");
    let found = findings().await;
    let severity = |check: &str| found.items().iter().find(|it| it["check"] == check).unwrap()["severity"].text();
    assert_eq!([severity("Token"), severity("NetworkZone")], ["Problem", "Skipped"]);
    assert!(lab.orders().is_empty() && lab.hetzner.with(|project| project.all("placement_groups")).is_empty());
}

#[tokio::test]
async fn a_server_from_before_its_pool_had_a_firewall_is_named_until_it_has_one() {
    let lab = Lab::options().listing_often().start().await;
    let firewall = lab.hetzner.with(|project| project.add_firewall("nodes"));
    lab.apply(&manifest::pool("workers", "min: 1")).await;
    let name = lab.settled("workers", 1).await.remove(0);
    let warnings = async || lab.get("nodepools", "workers").await.unwrap()["status"]["warnings"].to_string();
    let fix = format!("--server {name}");

    lab.patch("nodepools", "workers", json!({"spec": {"hetzner": {"firewalls": ["nodes"]}}})).await;
    lab.eventually("the pool names the server", async || warnings().await.contains(&fix)).await;
    lab.scaler.set_env("HCLOUD_TOKEN", "");
    lab.eventually("a command without a token names it too", async || {
        lab.muster(&["status"]).await.stdout.contains(&fix)
    })
    .await;

    lab.hetzner.with(|project| project.server_mut(&name).firewalls.push(firewall));
    lab.eventually("the warning has gone", async || !warnings().await.contains("NoFirewall")).await;
}
