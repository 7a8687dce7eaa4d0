//! No container starts in the lab, so it plays the kubelet for the one pod that matters.

use std::time::Duration;

use anyhow::{Context, Result};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;

use super::Lab;
use crate::json::Json;
use crate::process::write;

/// The lab has no pod network, and advertises no address. Everything else comes from the pod.
const KEPT: [&str; 4] = ["HCLOUD_ENDPOINT", "MUSTER_SERVER_URL", "MUSTER_AGENT_URL", "MUSTER_AGENT_SHA256"];
const NEEDS_POD_NETWORK: [&str; 3] = ["MUSTER_METRICS_ADDRESS", "MUSTER_AGENT_DIR", "MUSTER_AGENT_SERVICE"];

impl Lab {
    /// Waits for a pod of the chart to be placed, and runs `muster` with its arguments, Secrets and service account.
    pub async fn run_installed_scaler(&self) -> Result<()> {
        let is_placed = |pod: &Value| {
            pod["metadata"]["labels"]["app.kubernetes.io/name"] == "muster" && pod["spec"]["nodeName"].is_string()
        };
        let pod = loop {
            match self.cluster.admin.list("pods").await?.into_iter().find(is_placed) {
                Some(pod) => break pod,
                None => tokio::time::sleep(Duration::from_millis(200)).await,
            }
        };
        let (namespace, container) = (pod["metadata"]["namespace"].text(), &pod["spec"]["containers"][0]);
        let root = self.folder().join("pod");
        let inside = |text: &str| text.replace("/etc/", &format!("{}/etc/", root.display()));
        for mount in container["volumeMounts"].items() {
            let volume = pod["spec"]["volumes"].items().iter().find(|volume| volume["name"] == mount["name"]);
            let source = &volume.context("a mount has no volume")?["secret"];
            for item in source["items"].items() {
                let key = format!("{namespace}/{}", source["secretName"].text());
                let secret =
                    self.cluster.admin.get("secrets", &key).await?.with_context(|| format!("no Secret {key}"))?;
                let content =
                    secret["data"][item["key"].text()].as_str().with_context(|| format!("{key} lacks a key"))?;
                let path = inside(&format!("{}/{}", mount["mountPath"].text(), item["path"].text()));
                write(path.as_ref(), BASE64_STANDARD.decode(content)?)?;
            }
        }

        let is_scalers = |name: &str| ["MUSTER_", "HCLOUD_", "KUBECONFIG"].iter().any(|start| name.starts_with(start));
        for name in self.scaler.environment().keys().filter(|name| is_scalers(name) && !KEPT.contains(&name.as_str())) {
            self.scaler.set_env(name, "");
        }
        for variable in container["env"].items().iter().filter(|it| !NEEDS_POD_NETWORK.contains(&it["name"].text())) {
            self.scaler.set_env(variable["name"].text(), &inside(variable["value"].as_str().unwrap_or(pod.name())));
        }
        if pod["spec"]["automountServiceAccountToken"] != false {
            let account = self.cluster.service_account(namespace, pod["spec"]["serviceAccountName"].text()).await?;
            write(&root.join("kubeconfig"), self.cluster.kubeconfig(&account))?;
            self.scaler.set_env("KUBECONFIG", &root.join("kubeconfig").to_string_lossy());
        }
        self.scaler.set_arguments(container["args"].items().iter().filter_map(Value::as_str).map(inside).collect());
        self.scaler.start().await
    }
}
