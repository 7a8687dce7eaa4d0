//! The controller of a joined machine. It waits on three watches, and asks for the servers every few minutes.

mod action;
pub mod certificate;
mod checks;
pub mod interface;
mod reconciler;
mod status;

use std::pin::pin;

use anyhow::{Context, Result};
use futures::{FutureExt, Stream, TryStreamExt};
use k8s_openapi::api::core::v1::Node;
use muster_shared::{
    errors::describe,
    resources::{DEFAULT_PROFILE, Machine, NodeProfile},
};
use tokio::time::sleep;

use self::reconciler::{AfterJoin, Checks, Reconciler};
use crate::{
    agent::Agent,
    cluster::{Cluster, supervisor},
    k3s::Credentials,
    profile_commands,
    report::Reporter,
    shutdown,
    state::State,
};

/// Returns when the connection must be made again.
pub async fn run(agent: &Agent, reporter: &mut Reporter<'_>) -> Result<()> {
    let credentials = Credentials::require(&agent.host)?;
    certificate::check(&credentials)?;
    let cluster = Cluster::as_node(agent, &credentials).await?;
    // So that a failure of the watches can be reported, and not to a server that has gone.
    reporter.attach(Some(&cluster));
    let mut machines = pin!(cluster.watch::<Machine>(&agent.name));
    let mut nodes = pin!(cluster.watch::<Node>(&agent.name));
    let mut machine = next(&mut machines).await?;
    let mut node = next(&mut nodes).await?;
    let profile = profile_name(machine.as_ref()).to_owned();
    let mut profiles = pin!(cluster.watch::<NodeProfile>(&profile));

    let State { after_join, ready_when, .. } = State::load(&agent.host)?;
    let mut commands = pin!(profile_commands::run(agent, profile_commands::AFTER_JOIN, &after_join).fuse());
    let mut checking = pin!(checks::run(agent, &ready_when));
    let mut renewal = pin!(certificate::await_renewal(agent, &credentials));
    let mut refreshing = pin!(supervisor::keep_refreshing_servers(agent, &cluster));
    let mut reconciler = Reconciler::new(agent, &cluster);
    reconciler.checks = if ready_when.is_empty() { Checks::None } else { Checks::Running };
    reporter.observe(machine.as_ref().and_then(|machine| machine.status.as_ref()));

    while profile_name(machine.as_ref()) == profile {
        let requeue_after = reconciler.reconcile(machine.as_ref(), node.as_ref(), reporter).await?;
        tokio::select! {
            changed = next(&mut machines) => {
                machine = changed?;
                reporter.observe(machine.as_ref().and_then(|machine| machine.status.as_ref()));
            }
            changed = next(&mut nodes) => node = changed?,
            changed = next(&mut profiles) => {
                shutdown::set_timeout(&agent.host, changed?.and_then(|profile| profile.spec.shutdown_timeout)).await?;
            }
            outcome = &mut commands => {
                reconciler.after_join = match outcome {
                    Ok(()) => AfterJoin::Done,
                    Err(error) => AfterJoin::Failed(describe(&error)),
                };
            }
            outcome = &mut checking, if reconciler.is_checking() => {
                // They are tried on, since the owner of a machine may mend the cause.
                checking.set(checks::run(agent, &ready_when));
                reconciler.checks = outcome.map_or_else(Checks::Failed, |()| Checks::Passed);
            }
            never = &mut refreshing => match never {},
            outcome = &mut renewal => return outcome,
            () = sleep(requeue_after.unwrap_or_default()), if requeue_after.is_some() => {}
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
