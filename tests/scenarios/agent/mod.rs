//! The agent: booting, profiles, invited machines, and what a person does on a machine.

mod adoption;
mod booting;
mod invitation;
mod leaving;
mod profile;
mod returning;
mod servers;
mod tickets;

use std::sync::Arc;

use muster_lab::host::commands::Output;
use muster_lab::host::{Hardware, Host};
use muster_lab::json::random_hex;
use muster_lab::{Json, Lab, manifest};
use serde_json::{Value, json};

const DROP_IN: &str = "/etc/rancher/k3s/config.yaml.d/zz-muster.yaml";

/// Runs a script as a person who is logged in to the machine.
async fn shell(lab: &Lab, host: &Host, script: &str) -> Output {
    let file = format!("tmp/{}", random_hex(8));
    let login =
        format!("PATH=$MUSTER_ROOT/usr/local/bin:$MUSTER_ROOT/usr/bin:$PATH\nexec >{file}.out 2>{file}.err\n{script}");
    let process = host.run(&login).unwrap();
    let status = lab.eventually(&format!("a script on {} has ended", host.name), async || process.status()).await;
    let [stdout, stderr] = ["out", "err"].map(|stream| host.read(&format!("{file}.{stream}")).unwrap());
    Output { code: status.code().unwrap_or(-1), stdout, stderr }
}

#[track_caller]
fn succeeded(output: Output) -> String {
    assert_eq!(output.code, 0, "{}{}", output.stdout, output.stderr);
    output.stdout
}

#[track_caller]
fn assert_refused(output: Output, words: &str) {
    assert!(output.code != 0 && output.stderr.contains(words), "expected `{words}`, got {output:#?}");
}

/// What `muster invite` prints for these arguments.
async fn invite(lab: &Lab, arguments: &str) -> String {
    succeeded(muster(lab, &format!("invite {arguments}")).await)
}

async fn muster(lab: &Lab, arguments: &str) -> Output {
    lab.muster(&arguments.split(' ').collect::<Vec<_>>()).await
}

/// The pool `edge`, which buys nothing.
async fn add_edge_pool(lab: &Lab, node: &str) {
    lab.apply(&manifest::pool("edge", &format!("{{hetzner: null, node: {{{node}}}}}"))).await;
}

async fn add_profile(lab: &Lab, name: &str, spec: Value) {
    let metadata = json!({"name": name});
    let profile =
        json!({"apiVersion": "muster.k3s/v1alpha1", "kind": "NodeProfile", "metadata": metadata, "spec": spec});
    lab.apply(&profile.to_string()).await;
}

/// A machine outside Hetzner that has the agent's package.
async fn own_machine(lab: &Lab, name: &str) -> Arc<Host> {
    let host = lab.fleet.add_machine(name, Hardware::default()).await.unwrap();
    lab.fleet.install_agent(&host).unwrap();
    host
}

/// Such a machine, joined to the pool `edge`.
async fn joined_machine(lab: &Lab, name: &str) -> Arc<Host> {
    let host = own_machine(lab, name).await;
    succeeded(shell(lab, &host, &invite(lab, &format!("--pool edge --name {name}")).await).await);
    let is_settled = async || lab.get("machines", name).await.unwrap()["spec"]["tickets"].items().is_empty();
    lab.eventually("its ticket is withdrawn", is_settled).await;
    host
}

/// The name of the first Machine of a pool.
async fn machine_of(lab: &Lab, pool: &str) -> String {
    let find = async || lab.list("machines").await.into_iter().find(|machine| machine["spec"]["pool"] == pool);
    lab.eventually(&format!("pool {pool} has a Machine"), find).await.name().to_owned()
}

/// The Node, once its agent reports Ready and nothing else.
async fn ready(lab: &Lab, name: &str) -> Value {
    let look = async || {
        let status = lab.get("machines", name).await?["status"].take();
        lab.get("nodes", name).await.filter(|_| status["stage"] == "Ready" && status["error"].is_null())
    };
    lab.eventually(&format!("{name} reports Ready"), look).await
}

/// The Machine's status, once its error has these words.
async fn complaint(lab: &Lab, name: &str, words: &str) -> Value {
    let look = async || {
        Some(lab.get("machines", name).await?["status"].take()).filter(|it| it["error"].text().contains(words))
    };
    lab.eventually(&format!("{name} reports `{words}`"), look).await
}

async fn run_pod(lab: &Lab, name: &str, node: &str) {
    let changes = json!({"spec": {"nodeName": node}});
    lab.apply(&manifest::pod(name, "10m", &changes.to_string())).await;
    lab.eventually(&format!("pod {name} runs"), async || lab.get("pods", name).await.unwrap().is_ready()).await;
}

async fn is_cordoned(lab: &Lab, node: &str) -> bool {
    lab.get("nodes", node).await.unwrap()["spec"]["unschedulable"] == true
}

/// Makes a node that is switched off look as if it had been so for two hours.
async fn age_silence(lab: &Lab, name: &str) {
    let then = jiff::Timestamp::now() - jiff::SignedDuration::from_hours(2);
    let lease = json!({"spec": {"renewTime": format!("{then:.6}")}});
    lab.patch("leases", &format!("kube-node-lease/{name}"), lease).await;
    let then = format!("{then:.0}");
    let condition =
        json!({"type": "Ready", "status": "Unknown", "lastHeartbeatTime": then, "lastTransitionTime": then});
    lab.cluster.admin.merge_status("nodes", name, json!({"conditions": [condition]})).await.unwrap();
}

fn k3s_downloads(lab: &Lab) -> Vec<String> {
    lab.mirror.requests().into_iter().filter(|path| path.starts_with("/k3s/")).collect()
}

fn k3s_process(host: &Host) -> u32 {
    host.unit("k3s-agent").process.expect("k3s is not running").id()
}

/// A script that installs and joins k3s as its own installer does, with the cluster's lasting token.
fn install_k3s(lab: &Lab) -> String {
    let (server, token, version) = (lab.cluster.front.url(), lab.cluster.agent_token(), lab.cluster.k3s_version());
    format!(
        r#"#!/bin/sh
set -eu
cd "$MUSTER_ROOT"
mkdir -p etc/rancher/k3s
curl -fsS -o usr/local/bin/k3s "$MUSTER_K3S_MIRROR/{version}/k3s"
chmod +x usr/local/bin/k3s
printf 'server: {server}\ntoken: {token}\n' >etc/rancher/k3s/config.yaml
printf '[Service]\nType=notify\nRestart=always\nExecStart=/usr/local/bin/k3s agent\n' >etc/systemd/system/k3s-agent.service
systemctl enable --now k3s-agent
"#
    )
}
