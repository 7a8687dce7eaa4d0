//! The life of a joined machine. It waits on three watches, and asks for the servers every few minutes.

pub mod certificate;
mod duty;
pub mod interface;

use std::{pin::pin, time::Duration};

use anyhow::{Context, Result};
use duty::Duty;
use futures::{FutureExt, Stream, TryStreamExt};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use kube::api::{Patch, PatchParams};
use muster_shared::{
    cloud_controller::{self, Pending},
    drain::{self, CordonCause},
    resources::{DEFAULT_PROFILE, Machine, MachineSpec, NodeProfile, NodeSettings, Stage},
};
use serde_json::json;
use tokio::time::sleep;

use crate::{
    agent::Agent,
    cluster::Cluster,
    draining,
    joining::commands,
    journal::Journal,
    k3s::Credentials,
    report::{Reporter, describe},
    servers, shutdown,
};

/// Returns when the connection must be made again.
pub async fn serve(agent: &Agent, reporter: &mut Reporter<'_>) -> Result<()> {
    let credentials = Credentials::require(&agent.host)?;
    certificate::check(&credentials)?;
    let cluster = Cluster::as_node(agent, &credentials).await?;
    // So that a failure of the watches can be reported, and not to a server that has gone.
    reporter.attach(Some(&cluster));
    let (mut machines, mut nodes) = (pin!(cluster.follow(&agent.name)), pin!(cluster.follow(&agent.name)));
    let (mut machine, mut node): (Option<Machine>, _) = (next(&mut machines).await?, next(&mut nodes).await?);
    let profile = profile_name(machine.as_ref()).to_owned();
    let mut profiles = pin!(cluster.follow::<NodeProfile>(&profile));

    let after_join = Journal::load(&agent.host)?.after_join;
    let mut commands = pin!(commands::run(agent, "afterJoin", &after_join).fuse());
    let mut renewal = pin!(certificate::await_successor(agent, &credentials));
    let mut learning = pin!(servers::keep_learning(agent, &cluster));
    let mut service =
        Service { agent, cluster: &cluster, configured: None, commands: Commands::Running, started: Timestamp::now() };
    reporter.saw(machine.as_ref().and_then(|machine| machine.status.as_ref()));

    while profile_name(machine.as_ref()) == profile {
        let again = service.step(machine.as_ref(), node.as_ref(), reporter).await?;
        tokio::select! {
            changed = next(&mut machines) => {
                machine = changed?;
                reporter.saw(machine.as_ref().and_then(|machine| machine.status.as_ref()));
            }
            changed = next(&mut nodes) => node = changed?,
            changed = next(&mut profiles) => {
                shutdown::set_timeout(&agent.host, changed?.and_then(|profile| profile.spec.shutdown_timeout)).await?;
            }
            outcome = &mut commands => {
                service.commands = outcome.map_or_else(|error| Commands::Failed(describe(&error)), |()| Commands::Done);
            }
            never = &mut learning => match never {},
            outcome = &mut renewal => return outcome,
            () = sleep(again.unwrap_or_default()), if again.is_some() => {}
        }
    }
    Ok(())
}

async fn next<T>(changes: &mut (impl Stream<Item = Result<T>> + Unpin)) -> Result<T> {
    changes.try_next().await?.context("a watch ended")
}

fn profile_name(machine: Option<&Machine>) -> &str {
    machine.map_or(DEFAULT_PROFILE, |machine| &machine.spec.node.profile)
}

/// The profile's commands for after the join. They run beside the service, so that they cannot hold up a drain.
enum Commands {
    Running,
    Done,
    Failed(String),
}

struct Service<'a> {
    agent: &'a Agent,
    cluster: &'a Cluster,
    /// What k3s's drop-in was last written from.
    configured: Option<NodeSettings>,
    commands: Commands,
    started: Timestamp,
}

impl Service<'_> {
    /// Returns when to look again even if nothing changes.
    async fn step(
        &mut self,
        machine: Option<&Machine>,
        node: Option<&Node>,
        reporter: &mut Reporter<'_>,
    ) -> Result<Option<Duration>> {
        let (agent, client) = (self.agent, &self.cluster.client);
        let (spec, name) = (machine.map(|machine| &machine.spec), &agent.name);
        reporter.attach(machine.map(|_| self.cluster));
        let mut again = None;
        let mut error = duty::absence(name, spec, node);
        if let Commands::Failed(failure) = &self.commands {
            error.get_or_insert_with(|| failure.clone());
        }
        if let Some(node) = node {
            if let Some(pending) = Pending::of(node) {
                match cloud_controller::usual_wait(node, Timestamp::now()) {
                    Some(left) => again = Some(left),
                    None => error = error.or(Some(pending.explain())),
                }
            }
            duty::measure(node, reporter.status());
            self.apply_own_labels(spec, node).await?;
        }
        if let Some(Err(failure)) = spec.map(|spec| self.configure(spec)) {
            // Reported, but no reason to hold up a drain.
            (error, again) = (Some(describe(&failure)), Some(Duration::from_secs(30)));
        }

        let boot_id = agent.host.read_text("/proc/sys/kernel/random/boot_id")?;
        match duty::decide(spec, node, boot_id.as_deref(), reporter.status().stage) {
            // The scaler saw this agent lag, and two that evict at once could not keep their order.
            Duty::Drain if machine.and_then(drain::taken_over_at).is_some() => {
                if reporter.status().stage != Some(Stage::Drained) {
                    reporter.enter(Stage::Draining);
                }
                reporter.status().drain = None;
            }
            Duty::Drain => {
                if reporter.status().stage != Some(Stage::Drained) {
                    reporter.enter(Stage::Draining);
                    reporter.publish().await?;
                }
                let removal = spec.and_then(|spec| spec.removal.as_ref());
                let began = removal.map_or(self.started, |removal| removal.since.0);
                let progress = draining::step(client, name, CordonCause::Removal, began).await?;
                reporter.enter(if progress.remaining == 0 { Stage::Drained } else { Stage::Draining });
                again = draining::pause_after(&progress).or(again);
                reporter.status().drain = Some(progress);
            }
            // The change to the Node brings the next step.
            Duty::Uncordon(cause) => draining::uncordon(client, name, cause).await?,
            // Ready is held back until the commands have ended.
            Duty::Rest(Stage::Ready)
                if matches!(self.commands, Commands::Running) && reporter.status().stage == Some(Stage::Registered) => {
            }
            Duty::Rest(stage) => reporter.enter(stage),
        }
        reporter.set_error(error.as_deref());
        reporter.publish().await?;
        Ok(again)
    }

    /// k3s sets these only when it starts, and an adopted one never does.
    async fn apply_own_labels(&self, spec: Option<&MachineSpec>, node: &Node) -> Result<()> {
        let Some(spec) = spec.filter(|_| self.configured.is_none()) else { return Ok(()) };
        let labels = duty::missing_labels(&self.agent.settings.labels, spec, node);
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
            if let Some(registration) = Journal::load(&self.agent.host)?.registration {
                registration.write(self.agent, spec)?;
            }
            self.configured = Some(spec.node.clone());
        }
        Ok(())
    }
}
