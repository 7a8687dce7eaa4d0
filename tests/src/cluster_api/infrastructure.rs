//! The infrastructure provider. Each LabMachine is a kubelet inside the lab, with no agent and no k3s.
//!
//! Its spec has `cores`. With `failure` it fails, and with `held` it does not boot until that is taken away.
//! Its Node comes `bootSeconds` after its providerID, and is Ready `cniSeconds` later. `taints` are those that a
//! bootstrap template would have it register with.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use muster_cluster_api::{LAB_MACHINES, UNINITIALIZED};
use serde_json::{Value, json};

use crate::api::{Api, Watch};
use crate::host::Hardware;
use crate::json::Json;
use crate::k3s::addresses::FLANNEL_ADDRESS;
use crate::kubelet::{Kubelet, NodeSpec};
use crate::process::Task;

const PAUSE: Duration = Duration::from_millis(500);

/// As both versions of the contract say it.
pub fn provisioned() -> Value {
    json!({"status": {"ready": true, "initialization": {"provisioned": true}}})
}

pub async fn run(api: Api, workload: Api) {
    let mut servers = Watch::start(&api, LAB_MACHINES);
    let mut running = BTreeMap::new();
    loop {
        let wanted =
            servers.next(PAUSE, |server| server["spec"]["cores"].is_number() && server["spec"]["held"] != true).await;
        running.retain(|key, _| wanted.iter().any(|server| server.key() == *key));
        for server in wanted {
            running
                .entry(server.key())
                .or_insert_with(|| Task::spawn(keep_running(api.clone(), workload.clone(), server)));
        }
    }
}

async fn keep_running(api: Api, workload: Api, server: Value) {
    while boot(&api, &workload, &server).await.is_err() {
        tokio::time::sleep(PAUSE).await;
    }
}

async fn boot(api: &Api, workload: &Api, server: &Value) -> Result<()> {
    let (key, status) = (server.key(), format!("{LAB_MACHINES}/status"));
    if let Some(message) = server["spec"]["failure"].as_str() {
        let failure = json!({"failureReason": "CreateError", "failureMessage": message});
        return api.patch(&status, &key, &json!({"status": failure})).await.map(drop);
    }
    // The name of its Node is none that Cluster API knows.
    let name = format!("node-{}", &server["metadata"]["uid"].text()[..8]);
    let id = format!("lab://{name}");
    api.patch(LAB_MACHINES, &key, &json!({"spec": {"providerID": id}})).await?;
    api.patch(&status, &key, &provisioned()).await?;
    let seconds = |field: &str| Duration::from_secs(server["spec"][field].as_u64().unwrap_or(0));
    tokio::time::sleep(seconds("bootSeconds")).await;

    let cores = server["spec"]["cores"].as_u64().unwrap_or_default();
    let hardware = Hardware { cores, memory_kib: cores * 2_000_000_000 / 1024, ..Hardware::default() };
    let mut node = NodeSpec::new(&name, &hardware).provider_id(&id).taint(UNINITIALIZED, "", "NoSchedule");
    node.annotations[FLANNEL_ADDRESS] = json!("203.0.113.2");
    node.taints.extend_from_slice(server["spec"]["taints"].items());
    node.cni_takes = seconds("cniSeconds");
    Kubelet::register(workload.clone(), node).await?.run().await;
    Ok(())
}
