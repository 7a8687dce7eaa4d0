//! The agent's report: on its Machine, and in a file for people on the machine.

use anyhow::{Context, Result};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use muster_shared::{
    errors::describe,
    resources::{API_VERSION, MachineStatus, Stage},
};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tracing::{info, warn};

use crate::{agent::Agent, cluster::Cluster, error::Refusal, host::Host, identity};

pub const FILE: &str = "/var/lib/muster/report.json";
/// Even at four bytes each, within the schema's limit.
const MOST_CHARACTERS: usize = 512;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Report {
    pub status: MachineStatus,
    /// The error is one that only a person can remove.
    pub refused: bool,
}

impl Report {
    /// A damaged file counts as none: the agent finds everything in it out again.
    pub fn load(host: &Host) -> Result<Self> {
        Ok(host.read(FILE)?.and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default())
    }
}

pub struct Reporter<'a> {
    agent: &'a Agent,
    cluster: Option<Cluster>,
    pub report: Report,
    saved: Report,
    published: Option<MachineStatus>,
}

impl<'a> Reporter<'a> {
    pub fn new(agent: &'a Agent) -> Self {
        let saved = Report::load(&agent.host).unwrap_or_default();
        let status = MachineStatus {
            labels: agent.settings.labels.clone(),
            taints: agent.settings.taints.clone(),
            hetzner_id: identity::server_to_look_up(agent),
            agent_version: Some(env!("CARGO_PKG_VERSION").into()),
            ..saved.status.clone()
        };
        Self { agent, cluster: None, report: Report { status, ..saved }, saved, published: None }
    }

    pub fn attach(&mut self, cluster: Option<&Cluster>) {
        self.cluster = cluster.cloned();
    }

    /// Notes what the Machine says now, so that only a difference is written.
    pub fn observe(&mut self, status: Option<&MachineStatus>) {
        self.published = status.cloned();
    }

    pub fn status(&mut self) -> &mut MachineStatus {
        &mut self.report.status
    }

    /// An error belongs to its stage, and goes with it.
    pub fn enter(&mut self, stage: Stage) {
        let status = &mut self.report.status;
        if status.stage != Some(stage) {
            info!("{stage:?}");
            // Whole seconds, as the API server gives them back.
            let now = Timestamp::from_second(Timestamp::now().as_second()).ok();
            status.stage = Some(stage);
            status.since = now.map(Time);
            status.drain = None;
            self.set_error(None);
        }
    }

    /// Moves forward only, so that a repeated attempt keeps showing where and why the last one failed.
    pub async fn reach(&mut self, stage: Stage) -> Result<()> {
        if self.report.status.stage < Some(stage) {
            self.enter(stage);
        }
        self.publish().await
    }

    pub fn set_error(&mut self, message: Option<&str>) {
        self.report.status.error = message.map(shorten);
        self.report.refused = false;
    }

    /// The Machine gets the error too if it can be reached.
    pub async fn fail(&mut self, error: &anyhow::Error) {
        let message = shorten(&describe(error));
        if self.report.status.error.as_ref() != Some(&message) {
            warn!("{message}");
        }
        self.report.status.error = Some(message);
        // The Machine hears of a refusal first, since `join` stops the agent when it reads one in the file.
        let _ = self.publish().await;
        self.report.refused = error.is::<Refusal>();
        self.save();
    }

    /// A full disk must not keep the report from the cluster, so failing here is only logged.
    pub fn save(&mut self) {
        if self.report == self.saved {
            return;
        }
        let write = || self.agent.host.write(FILE, &serde_json::to_vec_pretty(&self.report)?, 0o644);
        match write() {
            Ok(()) => self.saved = self.report.clone(),
            Err(error) => warn!("{error:#}"),
        }
    }

    pub async fn publish(&mut self) -> Result<()> {
        self.save();
        let status = &mut self.report.status;
        if let Some(blocked_by) = status.drain.as_mut().and_then(|drain| drain.blocked_by.as_mut()) {
            *blocked_by = shorten(blocked_by);
        }
        let Some(cluster) = &self.cluster else { return Ok(()) };
        if self.published.as_ref() == Some(status) {
            return Ok(());
        }
        // A JSON patch replaces the status whole, where a merge would leave an old error behind.
        let patch = serde_json::to_vec(&json!([{"op": "add", "path": "/status", "value": status}]))?;
        let request = http::Request::patch(format!("/apis/{API_VERSION}/machines/{}/status", self.agent.name))
            .header("content-type", "application/json-patch+json");
        cluster.send(request, patch).await.with_context(|| format!("reporting on Machine {}", self.agent.name))?;
        self.published = Some(status.clone());
        Ok(())
    }
}

fn shorten(message: &str) -> String {
    message.chars().take(MOST_CHARACTERS).collect()
}
