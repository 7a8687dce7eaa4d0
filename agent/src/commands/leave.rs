//! `muster-agent leave`. If it is cut short, running it again finishes the job.

use std::{pin::pin, time::Duration};

use anyhow::{Context, Result, ensure};
use futures::TryStreamExt;
use k8s_openapi::api::coordination::v1::Lease;
use kube::{Api, api::DeleteParams};
use muster_shared::{
    drain::CordonCause,
    errors::describe,
    resources::{Machine, Stage},
    values::Period,
};

use super::{drain, output::say};
use crate::{
    agent::{Agent, TICKET},
    cluster::{self, Cluster},
    draining, gateway,
    host::{Host, logind, removal, systemd},
    identity,
    k3s::{self, Credentials, uninstall},
    managed_files,
    report::Reporter,
    settings,
    state::{self, Origin, Phase, State},
};

const REMOVAL_TIMEOUT: Duration = Duration::from_secs(90);

#[derive(clap::Args)]
pub struct Args {
    /// Leave even if the cluster cannot be reached or pods remain, which are then stopped
    #[arg(long)]
    force: bool,
    /// How long to wait for pods to leave
    #[arg(long, default_value = "10m")]
    timeout: Period,
}

pub async fn run(host: Host, args: Args) -> Result<()> {
    let state = State::load(&host)?;
    if identity::is_clone(&host)? {
        say("This disk is a snapshot of another server, whose Node is left alone.");
        systemd::disable_now(&host, systemd::AGENT).await?;
        uninstall::stop(&host).await?;
        uninstall::forget_identity(&host)?;
    } else if state.phase != Phase::Left {
        let agent = Agent::load(host.clone())?;
        let name = &agent.name;
        ensure!(
            !state.bought,
            "Muster bought this server, and it would go on being billed: `kubectl delete mm {name}` drains and returns it"
        );
        if state.phase == Phase::Joining && state.registration.is_none() {
            abandon_join(&host).await?;
            say("The join is called off.");
            return Ok(());
        }
        leave_cluster(&agent, &args).await?;
        State::update(&host, |state| state.phase = Phase::Left)?;
    }
    let storage = uninstall::storage(&host)?;
    remove_installation(&host).await?;
    if state.k3s == Some(Origin::Adopted) && systemd::is_installed(&host, systemd::K3S) {
        say("k3s was here before the agent, so it is stopped and disabled but still installed.");
    }
    if host.has(&storage)? {
        say(format_args!("Local-path volumes are still in {storage}."));
    }
    say("This machine has left.");
    Ok(())
}

async fn leave_cluster(agent: &Agent, args: &Args) -> Result<()> {
    let Agent { host, name, .. } = agent;
    if let Err(error) = drain_node(agent, args).await {
        ensure!(args.force, "{}\nNothing was removed. With --force this machine leaves anyway.", describe(&error));
        say(format_args!("Leaving without a drain: {}", describe(&error)));
    }
    let is_adopted = State::load(host)?.k3s == Some(Origin::Adopted);
    ensure!(
        args.force || !is_adopted || systemd::is_installed(host, systemd::K3S),
        "there is no {}, so the agent cannot stop k3s: stop and disable it yourself, then run `muster-agent leave --force`",
        systemd::K3S
    );
    systemd::disable_now(host, systemd::AGENT).await?;
    // Before the Node is deleted, or k3s could register it again.
    say("Stopping k3s");
    uninstall::stop(host).await?;
    if let Err(error) = report_left(agent).await {
        say(format_args!("{}\nFinish with `kubectl delete mm {name}`.", describe(&error)));
    }
    Ok(())
}

async fn drain_node(agent: &Agent, args: &Args) -> Result<()> {
    let Some((mut cluster, node)) = cluster::own_node(agent).await? else { return Ok(()) };
    say(format_args!("Draining Node {}", agent.name));
    let was_cordoned = node.spec.and_then(|spec| spec.unschedulable) == Some(true);
    let drained = drain::evict_all(agent, &mut cluster, args.timeout).await;
    if drained.is_err() && !args.force && !was_cordoned {
        draining::uncordon(&cluster.client, &agent.name, CordonCause::Manual).await?;
    }
    drained
}

/// A node may not delete itself, so it tells the scaler, which does.
async fn report_left(agent: &Agent) -> Result<()> {
    let cluster = Cluster::as_node(agent, &Credentials::require(&agent.host)?).await?;
    let mut changes = pin!(cluster.watch::<Machine>(&agent.name));
    let removal = async {
        if changes.try_next().await?.flatten().is_none() {
            return Ok(());
        }
        let mut reporter = Reporter::new(agent);
        reporter.attach(Some(&cluster));
        reporter.enter(Stage::Left);
        reporter.publish().await?;
        // The scaler waits for a fresh Lease to lapse, which it also does by itself.
        let leases = Api::<Lease>::namespaced(cluster.client.clone(), "kube-node-lease");
        let _ = leases.delete(&agent.name, &DeleteParams::default()).await;
        say("Waiting for the scaler to remove the Node and the Machine");
        while changes.try_next().await?.flatten().is_some() {}
        anyhow::Ok(())
    };
    let is_late = || format!("the scaler has not removed Machine {}: check that it runs", agent.name);
    tokio::time::timeout(REMOVAL_TIMEOUT, removal).await.with_context(is_late)?
}

/// Undoes a join that came to no Node. A k3s that the agent did not start is left running.
pub async fn abandon_join(host: &Host) -> Result<()> {
    systemd::disable_now(host, systemd::AGENT).await?;
    if State::load(host)?.registration.is_some() {
        uninstall::stop(host).await?;
    }
    State::update(host, |state| state.phase = Phase::Left)?;
    remove_installation(host).await
}

async fn remove_installation(host: &Host) -> Result<()> {
    let state = State::load(host)?;
    if state.k3s == Some(Origin::Installed) && state.registration.is_some() {
        for mount in uninstall::remove_state(host).await? {
            say(format_args!("Kept {}, which is a mount point.", mount.display()));
        }
    }
    managed_files::restore_all(host)?;
    // User data writes it before there is an agent to note that.
    host.remove(gateway::RESOLVED_DROP_IN)?;
    host.remove(TICKET)?;
    host.remove(settings::JOINED)?;
    removal::remove_tree(host, state::FOLDER, &[])?;
    let drop_ins = format!("{}/config.yaml.d", k3s::CONFIG_FOLDER);
    for folder in [&drop_ins, k3s::CONFIG_FOLDER, "/etc/rancher/node", "/etc/rancher", "/etc/muster"] {
        // Fails, as it should, on a folder that holds somebody else's files.
        let _ = std::fs::remove_dir(host.path(folder));
    }
    systemd::systemctl(host, &["daemon-reload"]).await?;
    logind::reload(host).await
}
