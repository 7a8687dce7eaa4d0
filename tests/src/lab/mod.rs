//! A whole lab, and what scenarios do with it. Its methods panic, since that is how a test fails.
//!
//! | To | Use |
//! |---|---|
//! | Wait for something | `lab.eventually`, or `running`, `settled`, `gone`, `event` |
//! | Show that something does not happen | `lab.scaler_has_looked` or `scaler_has_listed`, then assert |
//! | See who wrote what, in order | `lab.cluster.audit()`, `lab.hetzner.ledger()` |
//! | Break Hetzner's API | `lab.hetzner.inject`; `lab.hetzner.with` for stock, quotas and prices |
//! | Break the Kubernetes API | `lab.cluster.front.fail`, `lab.cluster.kill_daemon` |
//! | Prepare or hold a boot | `lab.fleet.before_boot` |
//! | Kill or restart a part | `lab.scaler.kill`, `host.kill_unit`, `host.reboot`, `lab.hang` |
//! | Start from an installer's cluster | `Lab::options().like(…)` |
//! | Skip ahead in a paid hour | `lab.hetzner.set_age` |
//!
//! Every scenario fails if the scaler panics or ends unasked, even if it was started again afterwards.

mod chart;
mod cloud_controller;
mod install;
mod options;
mod report;
mod waiting;

use std::collections::BTreeMap;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::{Value, json};

use crate::api::documents;
use crate::cluster::Cluster;
use crate::fleet::Fleet;
use crate::hetzner::{Hetzner, Server};
use crate::host::Host;
use crate::host::commands::Output;
use crate::json::Json;
use crate::kubelet::{Kubelet, NodeSpec};
use crate::mirror::Mirror;
use crate::net::Port;
use crate::process::{Scratch, Task, lock};
use crate::scaler::Scaler;
pub use options::Options;
pub use waiting::SCALER;

/// The name of the control plane's Node and server.
pub const CONTROL_PLANE: &str = "control-plane";

/// The name of the project's private network: 10.0.0.0/16, with the one subnet 10.0.1.0/24.
pub const NETWORK: &str = "lab";

// Fields are dropped in this order, so the folder goes after all that writes to it.
pub struct Lab {
    pub scaler: Scaler,
    pub fleet: Arc<Fleet>,
    pub hetzner: Hetzner,
    pub mirror: Mirror,
    pub cluster: Cluster,
    kubelets: Mutex<BTreeMap<String, Task>>,
    /// The names of the nodes and servers that the cluster had before Muster.
    own: Vec<String>,
    is_bare: bool,
    /// Whether a crash of the scaler makes the end of the lab panic.
    is_scenario: bool,
    tasks: Vec<Task>,
    closed_port: Port,
    scratch: Scratch,
    _seat: tokio::sync::SemaphorePermit<'static>,
}

/// What a condition returns: `true` or `Some` once it holds.
pub trait Outcome {
    type Value;
    fn reached(self) -> Option<Self::Value>;
}

impl Outcome for bool {
    type Value = ();
    fn reached(self) -> Option<()> {
        self.then_some(())
    }
}

impl<T> Outcome for Option<T> {
    type Value = T;
    fn reached(self) -> Self {
        self
    }
}

fn must<T>(result: Result<T>) -> T {
    result.unwrap_or_else(|error| panic!("{error:#}"))
}

impl Lab {
    pub fn folder(&self) -> &Path {
        self.scratch.path()
    }

    /// Variables that keep a program from every host but the lab.
    pub fn offline_guard(&self) -> Vec<(String, String)> {
        crate::net::offline_guard(&self.closed_port)
    }

    /// Waits until `condition` holds. Gives up after [`crate::patience`], or if the scaler dies.
    pub async fn eventually<O: Outcome>(&self, what: &str, mut condition: impl AsyncFnMut() -> O) -> O::Value {
        let start = Instant::now();
        loop {
            let asked = Instant::now();
            if let Some(value) = condition().await.reached() {
                return value;
            }
            let cost = asked.elapsed();
            must(self.scaler.check_alive());
            if start.elapsed() > crate::patience() {
                panic!("gave up waiting until {what}\n{}", self.overview().await);
            }
            // A condition that is expensive, or long in coming, is asked less often: it would starve what it waits for.
            let least = (start.elapsed() / 8).clamp(Duration::from_millis(100), Duration::from_millis(500));
            tokio::time::sleep((cost * 4).clamp(least, Duration::from_secs(2))).await;
        }
    }

    /// Applies every document in `yaml` as admin.
    pub async fn apply(&self, yaml: &str) {
        must(self.try_apply(yaml).await);
    }

    pub async fn try_apply(&self, yaml: &str) -> Result<()> {
        for object in documents(yaml)? {
            self.cluster.admin.apply(&object).await?;
            if object["kind"] == "Namespace" {
                let account = format!("{}/default", object.name());
                self.eventually("the namespace takes pods", async || self.get("serviceaccounts", &account).await).await;
            }
        }
        Ok(())
    }

    /// `key` is `namespace/name` or a bare name.
    pub async fn get(&self, plural: &str, key: &str) -> Option<Value> {
        must(self.cluster.admin.get(plural, key).await)
    }

    /// `plural` may end in a query, such as `pods?labelSelector=app=web`.
    pub async fn list(&self, plural: &str) -> Vec<Value> {
        must(self.cluster.admin.list(plural).await)
    }

    /// Sends a JSON merge patch.
    pub async fn patch(&self, plural: &str, key: &str, patch: Value) -> Value {
        must(self.cluster.admin.patch(plural, key, &patch).await)
    }

    pub async fn delete(&self, plural: &str, key: &str) {
        assert!(must(self.cluster.admin.delete(plural, key).await), "there is no {key} in {plural} to delete");
    }

    pub async fn scale(&self, deployment: &str, replicas: usize) {
        self.patch("deployments", deployment, json!({"spec": {"replicas": replicas}})).await;
    }

    /// Every Node but those that the lab started with.
    pub async fn workers(&self) -> Vec<Value> {
        let others: Vec<_> = self.own.iter().map(|name| format!("metadata.name!={name}")).collect();
        self.list(&format!("nodes?fieldSelector={}", others.join(","))).await
    }

    /// Every server but those that the lab started with.
    pub fn servers(&self) -> Vec<Server> {
        self.hetzner.servers().into_iter().filter(|server| !self.own.contains(&server.name)).collect()
    }

    /// The bootstrap tokens that exist.
    pub async fn tickets(&self) -> Vec<Value> {
        self.list("secrets?fieldSelector=type=bootstrap.kubernetes.io/token").await
    }

    /// The machine of this name, once there is one.
    pub async fn host(&self, name: &str) -> Arc<Host> {
        self.eventually(&format!("{name} is powered on"), async || self.fleet.host(name)).await
    }

    /// Adds a Ready node that runs inside the lab, with no machine and no agent.
    pub async fn add_node(&self, node: NodeSpec) {
        must(self.try_add_node(node).await);
    }

    pub(crate) async fn try_add_node(&self, node: NodeSpec) -> Result<()> {
        let name = node.name.clone();
        let kubelet = Kubelet::register(self.cluster.admin.clone(), node).await?;
        lock(&self.kubelets).insert(name, Task::spawn(kubelet.run()));
        Ok(())
    }

    /// Silences a node that [`Self::add_node`] added. Its Node stays.
    pub fn stop_node(&self, name: &str) {
        lock(&self.kubelets).remove(name);
    }

    /// Stops a machine dead, and skips the forty seconds in which its Lease runs out and its Node turns NotReady.
    pub async fn hang(&self, name: &str) {
        self.host(name).await.power_off();
        self.patch("leases", &format!("kube-node-lease/{name}"), json!({"spec": {"leaseDurationSeconds": 1}})).await;
        let silent = json!({"type": "Ready", "status": "Unknown", "lastTransitionTime": crate::json::now()});
        // A scaler that already knows the server to be gone may be quicker.
        let _ = self.cluster.admin.merge_status("nodes", name, json!({"conditions": [silent]})).await;
    }

    /// Runs kubectl as admin.
    pub async fn kubectl(&self, arguments: &[&str]) -> Output {
        let mut command = Command::new(self.cluster.kubectl());
        command.env_clear().env("HOME", self.folder()).env("KUBECONFIG", self.cluster.admin_kubeconfig());
        must(output(command, arguments).await)
    }

    /// Runs `muster` as an operator would: with the scaler's settings, but as admin.
    pub async fn muster(&self, arguments: &[&str]) -> Output {
        let mut command = self.scaler.command();
        command.env("KUBECONFIG", self.cluster.admin_kubeconfig());
        must(output(command, arguments).await)
    }
}

async fn output(command: Command, arguments: &[&str]) -> Result<Output> {
    let mut command = tokio::process::Command::from(command);
    let done = tokio::time::timeout(
        crate::patience(),
        command.args(arguments).stdin(Stdio::null()).kill_on_drop(true).output(),
    )
    .await??;
    let [stdout, stderr] = [&done.stdout, &done.stderr].map(|bytes| String::from_utf8_lossy(bytes).into_owned());
    Ok(Output { code: done.status.code().unwrap_or(-1), stdout, stderr })
}

impl Drop for Lab {
    fn drop(&mut self) {
        self.scaler.kill();
        self.fleet.hosts().iter().for_each(|host| host.power_off());
        if std::thread::panicking() {
            eprintln!("{}", self.logs());
        } else if self.is_scenario {
            let crashes = self.scaler.crashes();
            assert!(crashes.is_empty(), "{}\n{}", crashes.join("\n"), self.logs());
        }
    }
}
