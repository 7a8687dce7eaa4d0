//! The conditions that most scenarios wait for.
//!
//! To show that something does not happen, a scenario waits until the scaler has had its chance,
//! with [`Lab::event`], [`Lab::scaler_has_looked`] or [`Lab::scaler_has_listed`], and then looks.

use serde_json::{Value, json};

use super::Lab;
use crate::hetzner::Call;
use crate::json::{Json, random_hex};

/// The user name of the scaler's service account.
pub const SCALER: &str = "system:serviceaccount:muster-system:muster";

impl Lab {
    pub async fn pods(&self, app: &str) -> Vec<Value> {
        self.list(&format!("pods?labelSelector=app={app}")).await
    }

    /// The pods of `app`, once there are exactly `count` and all run.
    pub async fn running(&self, app: &str, count: usize) -> Vec<Value> {
        self.eventually(&format!("{count} pods of {app} run"), async || {
            let pods = self.pods(app).await;
            (pods.len() == count && pods.iter().all(|pod| pod.is_ready() && !pod.is_deleting())).then_some(pods)
        })
        .await
    }

    /// The names of a pool's machines, once it has exactly `count`, all Ready and none leaving.
    pub async fn settled(&self, pool: &str, count: usize) -> Vec<String> {
        self.eventually(&format!("{pool} has {count} Ready machines"), async || {
            let mut machines = self.list("machines").await;
            machines.retain(|machine| machine["spec"]["pool"] == pool);
            let serves = |machine: &Value| {
                let spec = &machine["spec"];
                machine["status"]["stage"] == "Ready" && spec["readyAt"].is_string() && spec["removal"].is_null()
            };
            let names = machines.iter().map(|machine| machine.name().to_owned());
            (machines.len() == count && machines.iter().all(serves)).then(|| names.collect())
        })
        .await
    }

    /// Waits until this machine's server, Node and Machine are all gone.
    pub async fn gone(&self, name: &str) {
        self.eventually(&format!("{name} is gone"), async || {
            self.hetzner.server(name).is_none()
                && self.get("nodes", name).await.is_none()
                && self.get("machines", name).await.is_none()
        })
        .await;
    }

    pub async fn nothing_left(&self) {
        self.eventually("no server, Node, Machine or ticket is left", async || {
            self.servers().is_empty()
                && self.workers().await.is_empty()
                && self.list("machines").await.is_empty()
                && self.tickets().await.is_empty()
        })
        .await;
    }

    /// The messages of the events with this reason on the objects of this name.
    pub async fn events(&self, name: &str, reason: &str) -> Vec<String> {
        let events = self.list(&format!("events?fieldSelector=involvedObject.name={name},reason={reason}")).await;
        events.iter().map(|event| event["message"].text().to_owned()).collect()
    }

    /// The message of such an event, once there is one.
    pub async fn event(&self, name: &str, reason: &str) -> String {
        self.eventually(&format!("{name} has the event {reason}"), async || self.events(name, reason).await.pop()).await
    }

    /// The message of a pool's `Ready` condition, once it has this reason.
    pub async fn pool_reports(&self, pool: &str, reason: &str) -> String {
        self.eventually(&format!("the pool {pool} reports {reason}"), async || {
            let pool = self.get("nodepools", pool).await?;
            let conditions = pool["status"]["conditions"].items();
            let found = conditions.iter().find(|it| it["type"] == "Ready" && it["reason"] == reason)?;
            Some(found["message"].text().to_owned())
        })
        .await
    }

    /// Waits until the scaler has planned and acted twice since now, which it shows by taking up a
    /// new pool and letting it go again.
    pub async fn scaler_has_looked(&self) {
        let name = format!("probe-{}", random_hex(6));
        let pool =
            json!({"apiVersion": "muster.k3s/v1alpha1", "kind": "NodePool", "metadata": {"name": name}, "spec": {}});
        self.apply(&pool.to_string()).await;
        self.eventually("the scaler reports on a new pool", async || {
            let pool = self.get("nodepools", &name).await.unwrap_or_default();
            pool["status"]["observedGeneration"].is_number() && pool["metadata"]["finalizers"].is_array()
        })
        .await;
        self.delete("nodepools", &name).await;
        self.eventually("the scaler lets a pool go", async || self.get("nodepools", &name).await.is_none()).await;
    }

    /// Waits until the scaler has begun to list the servers three more times, so that two listings
    /// lie wholly after now. It needs [`super::Options::listing_often`].
    pub async fn scaler_has_listed(&self) {
        let begins_listing = |call: &&Call| {
            call.is("GET", "/servers")
                && call.parameter("name").is_none()
                && call.parameter("page").unwrap_or("1") == "1"
        };
        let listings = || self.hetzner.ledger().iter().filter(begins_listing).count();
        let before = listings();
        self.eventually("the scaler lists its servers again", async || listings() >= before + 3).await;
    }

    /// Waits until a node has renewed its Lease so many more times, eight seconds apart. It is for
    /// showing that nothing happens when the scaler gives no sign of having looked.
    pub async fn heartbeats(&self, node: &str, count: usize) {
        let key = format!("kube-node-lease/{node}");
        let renewed = async || self.get("leases", &key).await.unwrap_or_default()["spec"]["renewTime"].take();
        for _ in 0..count {
            let last = renewed().await;
            self.eventually(&format!("{node} renews its Lease"), async || renewed().await != last).await;
        }
    }

    /// Every request to create a server, whatever its answer.
    pub fn orders(&self) -> Vec<Call> {
        self.hetzner.ledger().into_iter().filter(|call| call.is("POST", "/servers")).collect()
    }

    /// What `muster plan` with these further arguments prints as JSON.
    pub async fn plan(&self, arguments: &[&str]) -> Value {
        let output = self.muster(&[&["plan", "-o", "json"], arguments].concat()).await;
        assert_eq!(output.code, 0, "muster plan failed: {}", output.stderr);
        serde_json::from_str(&output.stdout).unwrap_or_else(|error| panic!("{error} in {}", output.stdout))
    }

    /// What `muster plan --placements` makes of these objects and the lab's catalog.
    pub async fn plan_for(&self, objects: &str) -> Value {
        let [input, catalog] = ["plan-input.yaml", "catalog.json"].map(|name| self.folder().join(name));
        super::must(crate::process::write(&input, objects));
        super::must(crate::process::write(&catalog, crate::hetzner::CATALOG));
        self.plan(&["--placements", "-f", &input.to_string_lossy(), "--catalog", &catalog.to_string_lossy()]).await
    }
}
