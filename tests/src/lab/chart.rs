//! No container starts in the lab, so it plays the kubelet for the one pod that matters.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;

use super::Lab;
use crate::api::{Credential, Watch};
use crate::json::Json;
use crate::process::write;

/// The lab has no pod network, and advertises no address. Everything else comes from the pod.
pub(super) const KEPT: [&str; 4] = ["HCLOUD_ENDPOINT", "MUSTER_SERVER_URL", "MUSTER_AGENT_URL", "MUSTER_AGENT_SHA256"];
const NEEDS_POD_NETWORK: [&str; 3] = ["MUSTER_METRICS_ADDRESS", "MUSTER_AGENT_DIR", "MUSTER_AGENT_SERVICE"];
const PODS: &str = "pods?labelSelector=app.kubernetes.io/name=muster";
const PAUSE: Duration = Duration::from_millis(500);
const RESTART_DELAY: Duration = Duration::from_secs(5);

fn is_placed(pod: &Value) -> bool {
    !pod.node().is_empty() && !pod.is_deleting()
}

impl Lab {
    /// Waits for a pod of the chart to be placed, and runs its scaler until that is ready.
    pub async fn run_installed_scaler(&self) -> Result<()> {
        let mut pods = Watch::start(&self.cluster.admin, PODS);
        let pod = loop {
            if let Some(pod) = pods.next(PAUSE, is_placed).await.pop() {
                break pod;
            }
        };
        self.start_pod(&pod).await?;
        self.scaler.ready().await
    }

    /// Does for ever what a kubelet does: the scaler ends with its pod, starts again when it fails or has a new pod,
    /// and sees changes to its Secrets. Of several replicas it runs one.
    pub async fn follow_installed_scaler(&self) -> std::convert::Infallible {
        let mut pods = Watch::start(&self.cluster.admin, PODS);
        let (mut running, mut last_complaint) = (None::<Value>, String::new());
        loop {
            let placed = pods.next(PAUSE, is_placed).await;
            let uid = |pod: &Value| pod["metadata"]["uid"].clone();
            let is_gone = running.as_ref().is_some_and(|own| !placed.iter().any(|pod| uid(pod) == uid(own)));
            let outcome = match (&running, placed.first()) {
                (Some(_), _) if is_gone => {
                    running = None;
                    self.scaler.stop().await.map(drop)
                }
                (Some(own), _) => match self.scaler.check_alive() {
                    Ok(()) => self.mount_secrets(own).await,
                    Err(error) => {
                        self.scaler.kill();
                        running = None;
                        tokio::time::sleep(RESTART_DELAY).await;
                        Err(error)
                    }
                },
                (None, Some(pod)) => self.start_pod(pod).await.map(|()| running = Some(pod.clone())),
                (None, None) => Ok(()),
            };
            if let Some(complaint) = outcome.err().map(|error| format!("{error:#}")).filter(|it| *it != last_complaint)
            {
                eprintln!("lab: the scaler's pod: {complaint}");
                last_complaint = complaint;
            }
        }
    }

    /// Where one of the pod's paths under `/etc` really is.
    fn inside(&self, text: &str) -> String {
        text.replace("/etc/", &format!("{}/pod/etc/", self.folder().display()))
    }

    async fn mount_secrets(&self, pod: &Value) -> Result<()> {
        let (namespace, container) = (pod["metadata"]["namespace"].text(), &pod["spec"]["containers"][0]);
        for mount in container["volumeMounts"].items() {
            let volume = pod["spec"]["volumes"].items().iter().find(|volume| volume["name"] == mount["name"]);
            let source = &volume.context("a mount has no volume")?["secret"];
            for item in source["items"].items() {
                let key = format!("{namespace}/{}", source["secretName"].text());
                let secret =
                    self.cluster.admin.get("secrets", &key).await?.with_context(|| format!("no Secret {key}"))?;
                let content =
                    secret["data"][item["key"].text()].as_str().with_context(|| format!("{key} lacks a key"))?;
                let path = self.inside(&format!("{}/{}", mount["mountPath"].text(), item["path"].text()));
                // The scaler must never see half a file.
                write(format!("{path}.new").as_ref(), BASE64_STANDARD.decode(content)?)?;
                std::fs::rename(format!("{path}.new"), path)?;
            }
        }
        Ok(())
    }

    /// Its path is fixed, so from now on `muster` runs in a mount namespace of its own.
    async fn mount_service_account(&self, pod: &Value) -> Result<()> {
        ensure!(pod["spec"]["automountServiceAccountToken"] != false, "the pod has no service account token");
        ensure!(
            Command::new("unshare").args(["-rm", "true"]).status().context("cannot run unshare")?.success(),
            "cannot make a user namespace; on Ubuntu, run sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0"
        );
        let namespace = pod["metadata"]["namespace"].text();
        let account = self.cluster.service_account(namespace, pod["spec"]["serviceAccountName"].text()).await?;
        let Credential::Token(token) = account else { bail!("a service account has no token") };
        let run = self.folder().join("pod/run");
        for (name, content) in [("token", token.as_str()), ("ca.crt", self.cluster.ca()), ("namespace", namespace)] {
            write(&run.join("secrets/kubernetes.io/serviceaccount").join(name), content)?;
        }
        let (host, port) =
            self.cluster.front.url().trim_start_matches("https://").rsplit_once(':').context("no port")?;
        self.scaler.set_env("KUBERNETES_SERVICE_HOST", host);
        self.scaler.set_env("KUBERNETES_SERVICE_PORT", port);

        let (wrapper, muster) = (self.folder().join("pod/muster"), self.folder().join("muster"));
        let inside = format!("mount --bind \"{}\" /var/run && exec \"$0\" \"$@\"", run.display());
        write(&wrapper, format!("#!/bin/sh\nexec unshare -rm sh -c '{inside}' '{}' \"$@\"\n", muster.display()))?;
        std::fs::set_permissions(&wrapper, Permissions::from_mode(0o755))?;
        self.scaler.set_binary(&wrapper);
        Ok(())
    }

    /// Runs `muster` with the pod's arguments, Secrets and service account.
    async fn start_pod(&self, pod: &Value) -> Result<()> {
        self.mount_secrets(pod).await?;
        let (namespace, container) = (pod["metadata"]["namespace"].text(), &pod["spec"]["containers"][0]);
        let (root, inside) = (self.folder().join("pod"), |text: &str| self.inside(text));
        let is_scalers = |name: &str| ["MUSTER_", "HCLOUD_", "KUBECONFIG"].iter().any(|start| name.starts_with(start));
        for name in self.scaler.environment().keys().filter(|name| is_scalers(name) && !KEPT.contains(&name.as_str())) {
            self.scaler.set_env(name, "");
        }
        for variable in container["env"].items().iter().filter(|it| !NEEDS_POD_NETWORK.contains(&it["name"].text())) {
            self.scaler.set_env(variable["name"].text(), &inside(variable["value"].as_str().unwrap_or(pod.name())));
        }
        if container["args"].items().iter().any(|argument| argument == "--management-in-cluster") {
            self.mount_service_account(pod).await?;
        } else if pod["spec"]["automountServiceAccountToken"] != false {
            let account = self.cluster.service_account(namespace, pod["spec"]["serviceAccountName"].text()).await?;
            write(&root.join("kubeconfig"), self.cluster.kubeconfig(&account))?;
            self.scaler.set_env("KUBECONFIG", &root.join("kubeconfig").to_string_lossy());
        }
        self.scaler.set_arguments(container["args"].items().iter().filter_map(Value::as_str).map(inside).collect());
        self.scaler.spawn()
    }
}
