//! Taking on a Node that is registered already, without restarting k3s or touching its configuration.

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Node;
use kube::api::{Patch, PatchParams};
use serde_json::json;

use super::machine;
use crate::{agent::Agent, cluster::Cluster, host::systemd};

pub async fn adopt(agent: &Agent, cluster: &Cluster, node: &Node) -> Result<()> {
    let spec = machine::complete_spec(agent, cluster).await?;
    // Kubernetes lets nobody change one that is set, so k3s://<name> stays.
    if node.spec.as_ref().and_then(|spec| spec.provider_id.as_deref()).is_none_or(str::is_empty) {
        let patch = Patch::Merge(json!({"spec": {"providerID": machine::provider_id(agent, &spec)?}}));
        let patched = cluster.api::<Node>().patch(&agent.name, &PatchParams::default(), &patch).await;
        patched.with_context(|| format!("setting the providerID of Node {}", agent.name))?;
    }
    let host = &agent.host;
    if systemd::is_installed(host, systemd::K3S) && !systemd::is_running(host, systemd::K3S).await? {
        systemd::enable_and(host, "start", systemd::K3S).await?;
    }
    Ok(())
}
