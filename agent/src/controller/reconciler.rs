//! One pass over a joined machine: it acts on its Machine and its Node, and reports.

use std::time::Duration;

use anyhow::{Context, Result};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use kube::api::{Patch, PatchParams};
use muster_shared::{
    cloud_controller::{self, Pending},
    drain::{self, CordonCause},
    resources::{Machine, MachineSpec, NodeSettings, Stage},
};
use serde_json::json;

use super::{
    action::{self, Action},
    status,
};
use crate::{agent::Agent, cluster::Cluster, draining, drop_in, error::describe, report::Reporter, state::State};

/// The profile's commands for after the join. They run beside the reconciler, so that they cannot hold up a drain.
pub enum AfterJoin {
    Running,
    Done,
    Failed(String),
}

pub struct Reconciler<'a> {
    agent: &'a Agent,
    cluster: &'a Cluster,
    /// What k3s's drop-in was last written from.
    configured: Option<NodeSettings>,
    pub after_join: AfterJoin,
    started: Timestamp,
}

impl<'a> Reconciler<'a> {
    pub fn new(agent: &'a Agent, cluster: &'a Cluster) -> Self {
        Self { agent, cluster, configured: None, after_join: AfterJoin::Running, started: Timestamp::now() }
    }

    /// Returns when to look again even if nothing changes.
    pub async fn reconcile(
        &mut self,
        machine: Option<&Machine>,
        node: Option<&Node>,
        reporter: &mut Reporter<'_>,
    ) -> Result<Option<Duration>> {
        let (agent, client) = (self.agent, &self.cluster.client);
        let (spec, name) = (machine.map(|machine| &machine.spec), &agent.name);
        reporter.attach(machine.map(|_| self.cluster));
        let mut requeue_after = None;
        let mut error = status::deletion_error(name, spec, node);
        if let AfterJoin::Failed(failure) = &self.after_join {
            error.get_or_insert_with(|| failure.clone());
        }
        if let Some(node) = node {
            if let Some(pending) = Pending::of(node) {
                match cloud_controller::usual_wait(node, Timestamp::now()) {
                    Some(left) => requeue_after = Some(left),
                    None => error = error.or(Some(pending.explain())),
                }
            }
            status::copy_from_node(node, reporter.status());
            self.apply_own_labels(spec, node).await?;
        }
        if let Some(Err(failure)) = spec.map(|spec| self.configure(spec)) {
            // Reported, but no reason to hold up a drain.
            (error, requeue_after) = (Some(describe(&failure)), Some(Duration::from_secs(30)));
        }

        let boot_id = agent.host.read_text("/proc/sys/kernel/random/boot_id")?;
        match action::decide(spec, node, boot_id.as_deref(), reporter.status().stage) {
            // The scaler saw this agent lag, and two that evict at once could not keep their order.
            Action::Drain if machine.and_then(drain::taken_over_at).is_some() => {
                if reporter.status().stage != Some(Stage::Drained) {
                    reporter.enter(Stage::Draining);
                }
                reporter.status().drain = None;
            }
            Action::Drain => {
                if reporter.status().stage != Some(Stage::Drained) {
                    reporter.enter(Stage::Draining);
                    reporter.publish().await?;
                }
                let removal = spec.and_then(|spec| spec.removal.as_ref());
                let began = removal.map_or(self.started, |removal| removal.since.0);
                let progress = draining::step(client, name, CordonCause::Removal, began).await?;
                reporter.enter(if progress.remaining == 0 { Stage::Drained } else { Stage::Draining });
                requeue_after = draining::pause_after(&progress).or(requeue_after);
                reporter.status().drain = Some(progress);
            }
            // The change to the Node brings the next step.
            Action::Uncordon(cause) => draining::uncordon(client, name, cause).await?,
            // Ready is held back until the commands have ended.
            Action::Report(Stage::Ready)
                if matches!(self.after_join, AfterJoin::Running)
                    && reporter.status().stage == Some(Stage::Registered) => {}
            Action::Report(stage) => reporter.enter(stage),
        }
        reporter.set_error(error.as_deref());
        reporter.publish().await?;
        Ok(requeue_after)
    }

    /// k3s sets these only when it starts, and an adopted one never does.
    async fn apply_own_labels(&self, spec: Option<&MachineSpec>, node: &Node) -> Result<()> {
        let Some(spec) = spec.filter(|_| self.configured.is_none()) else { return Ok(()) };
        let labels = status::missing_labels(&self.agent.settings.labels, spec, node);
        if !labels.is_empty() {
            let patch = Patch::Merge(json!({"metadata": {"labels": labels}}));
            let patched = self.cluster.api::<Node>().patch(&self.agent.name, &PatchParams::default(), &patch).await;
            patched.context("setting the machine's own labels")?;
        }
        Ok(())
    }

    /// k3s puts its configured labels back at every start, so they must follow the Machine's.
    fn configure(&mut self, spec: &MachineSpec) -> Result<()> {
        if self.configured.as_ref() != Some(&spec.node) {
            if let Some(registration) = State::load(&self.agent.host)?.registration {
                drop_in::write(self.agent, &registration, spec)?;
            }
            self.configured = Some(spec.node.clone());
        }
        Ok(())
    }
}
