//! One pass over a joined machine: it acts on its Machine and its Node, and reports.

use std::time::Duration;

use anyhow::{Context, Result};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use kube::api::{Patch, PatchParams};
use muster_shared::{
    cloud_controller::{self, Pending},
    drain::{self, CordonCause},
    errors::describe,
    resources::{CheckResult, Machine, MachineSpec, NodeSettings, Stage},
};
use serde_json::json;

use super::{
    action::{self, Action},
    status,
};
use crate::{agent::Agent, cluster::Cluster, draining, drop_in, report::Reporter, state::State};

const CONFIGURE_RETRY: Duration = Duration::from_secs(30);

/// The profile's commands for after the join. They run beside the reconciler, so that they cannot hold up a drain.
pub enum AfterJoin {
    Running,
    Done,
    Failed(String),
}

/// The profile's `readyWhen`, which follow those.
pub enum Checks {
    None,
    Running,
    Passed,
    Failed(String),
}

pub struct Reconciler<'a> {
    agent: &'a Agent,
    cluster: &'a Cluster,
    /// What k3s's drop-in was last written from.
    configured: Option<NodeSettings>,
    pub after_join: AfterJoin,
    pub checks: Checks,
    started: Timestamp,
}

impl<'a> Reconciler<'a> {
    pub fn new(agent: &'a Agent, cluster: &'a Cluster) -> Self {
        Self {
            agent,
            cluster,
            configured: None,
            after_join: AfterJoin::Running,
            checks: Checks::None,
            started: Timestamp::now(),
        }
    }

    pub fn is_checking(&self) -> bool {
        !matches!(self.after_join, AfterJoin::Running) && matches!(self.checks, Checks::Running | Checks::Failed(_))
    }

    /// Returns when to look again even if nothing changes.
    pub async fn reconcile(
        &mut self,
        machine: Option<&Machine>,
        node: Option<&Node>,
        reporter: &mut Reporter<'_>,
    ) -> Result<Option<Duration>> {
        let name = &self.agent.name;
        let spec = machine.map(|machine| &machine.spec);
        reporter.attach(machine.map(|_| self.cluster));
        let mut requeue_after = None;
        let mut error = status::deletion_error(name, spec, node);
        match &self.checks {
            Checks::None | Checks::Running => {}
            Checks::Passed => reporter.status().ready_when = Some(CheckResult::Passed),
            Checks::Failed(failure) => {
                reporter.status().ready_when = Some(CheckResult::Failed);
                error.get_or_insert_with(|| failure.clone());
            }
        }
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
            if let Some(spec) = spec
                && self.configured.is_none()
            {
                self.apply_own_labels(spec, node).await?;
            }
        }
        if let Some(spec) = spec
            && let Err(failure) = self.configure(spec)
        {
            // Reported, but no reason to hold up a drain.
            error = Some(describe(&failure));
            requeue_after = Some(CONFIGURE_RETRY);
        }

        let boot_id = self.agent.host.read_text("/proc/sys/kernel/random/boot_id")?;
        match action::decide(spec, node, boot_id.as_deref(), reporter.status().stage) {
            Action::Drain => requeue_after = self.drain(machine, reporter).await?.or(requeue_after),
            // The change to the Node brings the next step.
            Action::Uncordon(cause) => draining::uncordon(&self.cluster.client, name, cause).await?,
            Action::Report(stage) => {
                // Ready is held back until the commands have ended.
                let turns_ready = stage == Stage::Ready && reporter.status().stage == Some(Stage::Registered);
                if !(turns_ready && matches!(self.after_join, AfterJoin::Running)) {
                    reporter.enter(stage);
                }
            }
        }
        reporter.set_error(error.as_deref());
        reporter.publish().await?;
        Ok(requeue_after)
    }

    /// Returns when to evict again, unless that is over or is the scaler's job.
    async fn drain(&self, machine: Option<&Machine>, reporter: &mut Reporter<'_>) -> Result<Option<Duration>> {
        let was_drained = reporter.status().stage == Some(Stage::Drained);
        if !was_drained {
            reporter.enter(Stage::Draining);
        }
        // The scaler saw this agent lag, and two that evict at once could not keep their order.
        if machine.and_then(drain::taken_over_at).is_some() {
            reporter.status().drain = None;
            return Ok(None);
        }
        if !was_drained {
            reporter.publish().await?;
        }
        let removal = machine.and_then(|machine| machine.spec.removal.as_ref());
        let began = removal.map_or(self.started, |removal| removal.since.0);
        let progress = draining::step(&self.cluster.client, &self.agent.name, CordonCause::Removal, began).await?;
        reporter.enter(if progress.remaining == 0 { Stage::Drained } else { Stage::Draining });
        let pause = draining::pause_after(&progress);
        reporter.status().drain = Some(progress);
        Ok(pause)
    }

    /// k3s sets these only when it starts, and an adopted one never does.
    async fn apply_own_labels(&self, spec: &MachineSpec, node: &Node) -> Result<()> {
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
