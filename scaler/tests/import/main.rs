//! `muster import` from files, through the real binary and with an empty environment.
#![cfg(test)]

mod cluster_autoscaler;
mod hetzner_k3s;
mod kube_hetzner;
mod terraform;

use std::{
    io::Write,
    process::{Command, Stdio},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

const AUTOSCALER: &str = include_str!("cluster-autoscaler.yaml");
const HETZNER_K3S: &str = include_str!("hetzner-k3s.yaml");
const KUBE_TF: &str = include_str!("kube.tf");

/// Its documents and its notes, or its error. Every secret in the samples begins with `hush`.
fn import(arguments: &[&str], input: &str) -> Result<(Vec<Value>, String), String> {
    run(&[&["import"], arguments, &["-f", "-"]].concat(), input)
}

fn run(arguments: &[&str], input: &str) -> Result<(Vec<Value>, String), String> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_muster"));
    command.env_clear().args(arguments);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(!stdout.contains("hush") && !stderr.contains("hush"), "{stdout}{stderr}");
    if output.status.success() {
        return Ok((serde_saphyr::from_multiple(&stdout).unwrap(), stderr));
    }
    assert_eq!((output.status.code(), stdout.as_str()), (Some(1), ""), "{stderr}");
    Err(stderr)
}

fn spec<'d>(documents: &'d [Value], kind: &str, name: &str) -> &'d Value {
    &documents.iter().find(|it| it["kind"] == kind && it["metadata"]["name"] == name).unwrap()["spec"]
}

fn assert_mentions(text: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(text.contains(part), "no {part} in:\n{text}"));
}

#[test]
fn cluster_autoscalers_flags_variables_and_config_become_pools() {
    let (documents, notes) = import(&["cluster-autoscaler"], AUTOSCALER).unwrap();
    let web = json!({
        "min": 1, "max": 10, "scaleDown": {"idleFor": "5m"},
        "node": {"labels": {"hcloud/node-group": "web", "public": "yes", "tier": "010"}},
        "hetzner": {
            "serverTypes": ["cx33"], "locations": ["fsn1"], "image": "debian-12", "network": "shop",
            "sshKeys": ["admin"], "publicIPv6": false, "spread": true,
        },
    });
    assert_eq!(*spec(&documents, "NodePool", "web"), web);
    let batch = spec(&documents, "NodePool", "batch-arm");
    assert_eq!([&batch["hetzner"]["image"], &batch["hetzner"]["subnet"]], ["4711", "10.0.2.0/24"]);
    assert_eq!(batch["node"]["taints"], json!([{"key": "batch", "value": "true", "effect": "NoExecute"}]));
    assert_mentions(&notes, &["cloud-init", "--expander", "Batch_ARM is named batch-arm", "image 4711", "min of 1"]);
}

#[test]
fn the_encoded_config_beats_the_older_variables() {
    let deployment = |more: Value| {
        let mut env = vec![
            json!({"name": "HCLOUD_IMAGE", "value": "ubuntu-22.04"}),
            json!({"name": "HCLOUD_CLOUD_INIT", "value": "hush"}),
        ];
        env.extend(Some(more).filter(Value::is_object));
        let script = "exec /cluster-autoscaler --nodes=0:2:cx23:fsn1:a --scale-down-enabled=false";
        let container =
            json!({"name": "main", "image": "x/cluster-autoscaler", "command": ["sh", "-c", script], "env": env});
        let spec = json!({"selector": {}, "template": {"spec": {"containers": [container]}}});
        json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "ca"}, "spec": spec}).to_string()
    };
    let pool = |more| import(&["cluster-autoscaler"], &deployment(more)).unwrap().0[0]["spec"].take();
    assert_eq!(pool(Value::Null)["hetzner"]["image"], "ubuntu-22.04");
    assert_eq!(pool(Value::Null)["scaleDown"], json!({"maxAtOnce": "0"}));
    let config = BASE64_STANDARD.encode(r#"{"ImagesForArch": {"Amd64": "debian-12"}}"#);
    assert_eq!(pool(json!({"name": "HCLOUD_CLUSTER_CONFIG", "value": config}))["hetzner"]["image"], "debian-12");
}

#[test]
fn hetzner_k3s_pools_keep_their_steps_but_none_with_a_secret() {
    let (documents, notes) = import(&["hetzner-k3s"], HETZNER_K3S).unwrap();
    let burst = json!({
        "max": 8, "node": {"labels": {"hcloud/node-group": "shop-burst", "team": "web"}, "profile": "burst"},
        "hetzner": {
            "serverTypes": ["cx33"], "locations": ["fsn1"], "image": "debian-12", "network": "shop",
            "firewalls": ["shop"], "publicIPv6": false,
        },
    });
    assert_eq!(*spec(&documents, "NodePool", "burst"), burst);
    let profile = spec(&documents, "NodeProfile", "burst");
    assert!(profile["beforeJoin"][0].as_str().unwrap().ends_with("install -y -- nfs-common 'odd; name'"), "{profile}");
    assert_eq!(*spec(&documents, "NodeProfile", "db"), json!({"k3sConfig": {"kubelet-arg+": ["max-pods=200"]}}));
    let taints = json!([{"key": "db", "value": "only", "effect": "NoExecute"}]);
    assert_eq!(*spec(&documents, "NodePool", "db"), json!({"node": {"taints": taints, "profile": "db"}}));
    assert_mentions(
        &notes,
        &["post_k3s_commands of pool burst", "networking.tailscale", "[1].grow_root", "db is static"],
    );
}

#[test]
fn kube_hetzner_pools_are_read_through_locals_and_terraforms_servers_are_not_bought_again() {
    let (documents, notes) = import(&["kube-hetzner"], KUBE_TF).unwrap();
    let burst = spec(&documents, "NodePool", "burst-nbg1");
    let hetzner = json!({
        "serverTypes": ["cax21"], "locations": ["nbg1"], "network": "shop", "firewalls": ["shop"], "publicIPv6": false,
    });
    assert_eq!([&burst["max"], &burst["hetzner"]], [&json!(6), &hetzner]);
    assert_eq!(burst["node"]["labels"], json!({"example.com/role": "peak", "hcloud/node-group": "shop-burst-nbg1"}));
    assert_eq!(burst["node"]["startupTaints"][0]["key"], "node.cilium.io/agent-not-ready");
    let storage = spec(&documents, "NodePool", "storage");
    assert!(storage["hetzner"].is_null() && storage["node"]["labels"]["disk"] == "large", "{storage}");
    assert_mentions(&notes, &["Debian 12", "MicroOS", "agent_nodepools[0].swap_size", "preinstall_exec"]);

    let (documents, _) = import(&["kube-hetzner", "--buy-static"], KUBE_TF).unwrap();
    let storage = spec(&documents, "NodePool", "storage");
    assert_eq!([&storage["min"], &storage["max"]], [3, 3]);
}

#[test]
fn files_as_windows_and_templates_save_them_give_the_same_pools() {
    for (source, sample) in
        [("cluster-autoscaler", AUTOSCALER), ("hetzner-k3s", HETZNER_K3S), ("kube-hetzner", KUBE_TF)]
    {
        let quoted = sample.replace("max_instances: 8", "max_instances: '8'").replace("most = 6", "most = \"6\"");
        let saved = format!("\u{feff}{}", quoted.replace('\n', "\r\n"));
        assert_eq!(import(&[source], &saved).unwrap(), import(&[source], sample).unwrap(), "{source}");
    }
}

#[test]
fn what_cannot_be_imported_is_refused_by_name_and_without_its_value() {
    let doubling: String = (1..60).map(|n| format!("l{n} = [local.l{0}, local.l{0}]\n", n - 1)).collect();
    let tf = |from, to: &str| ("kube-hetzner", KUBE_TF.replace(from, to));
    for ((source, input), cause) in [
        (("cluster-autoscaler", AUTOSCALER.replace("{name: pools, ", "{name: other, ")), "ConfigMap pools"),
        (("cluster-autoscaler", AUTOSCALER.replace("1:10:CX33", "1:CX33")), "--nodes flag 1"),
        (("cluster-autoscaler", AUTOSCALER.replace("1:10:", "11:10:")), "min is above max"),
        (("cluster-autoscaler", AUTOSCALER.replace(":Batch_ARM\n", ":WEB\n")), "two pools would be named web"),
        (("cluster-autoscaler", AUTOSCALER.replace("stringData", "data")), "Secret kube-system/hcloud is malformed"),
        (("cluster-autoscaler", AUTOSCALER.replace("kind: Deployment", "kind: deployment")), "write Deployment"),
        (("cluster-autoscaler", String::new()), "no such Deployment"),
        (("hetzner-k3s", HETZNER_K3S.replace("instances: 8", "instances: hush")), "[1].autoscaling.max_instances"),
        (("hetzner-k3s", AUTOSCALER.into()), "exactly one"),
        (tf("\"hush-hetzner\"", "\"hush-hetzner\" }"), "line 11"),
        (tf("local.most", "max(1, 2)"), "autoscaler_nodepools[0].max_nodes is worked out by Terraform"),
        (tf("most = 6", "most = local.most"), "nest or expand"),
        (tf("most = 6", &format!("l0 = 1\n{doubling}most = local.l59")), "nest or expand"),
        (tf("most = 6", &format!("most = {}", "[".repeat(100_000))), "not valid HCL"),
    ] {
        let error = import(&[source], &input).unwrap_err();
        assert_mentions(&error, &[cause]);
    }
}
