//! `muster-agent drain`.

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Node;
use muster_shared::{drain::CordonCause, values::Period};
use tokio::time::{Instant, sleep};

use super::say;
use crate::{
    agent::Agent,
    cluster::{self, Cluster},
    draining,
    host::Host,
};

#[derive(clap::Args)]
pub struct Args {
    /// Let pods be scheduled here again
    #[arg(long)]
    undo: bool,
    /// How long to wait for pods to leave
    #[arg(long, default_value = "10m")]
    timeout: Period,
}

pub async fn run(host: Host, args: Args) -> Result<()> {
    let agent = Agent::load(host)?;
    let name = &agent.name;
    let (cluster, _) =
        cluster::own_node(&agent).await?.context("this machine has no Node: see `muster-agent status`")?;
    if args.undo {
        draining::uncordon(&cluster.client, name, CordonCause::Manual).await?;
        let node = cluster.api::<Node>().get(name).await.with_context(|| format!("reading Node {name}"))?;
        ensure!(
            node.spec.and_then(|spec| spec.unschedulable) != Some(true),
            "Node {name} was not cordoned by `muster-agent drain`, so it stays cordoned: `kubectl uncordon {name}` lifts that"
        );
        say(format_args!("Node {name} takes pods again."));
        return Ok(());
    }
    let drained = evict_all(&cluster, name, args.timeout).await;
    drained.context("the node stays cordoned until `muster-agent drain --undo`")?;
    say(format_args!("Node {name} is drained. It stays cordoned, across reboots, until `muster-agent drain --undo`."));
    Ok(())
}

pub async fn evict_all(cluster: &Cluster, name: &str, patience: Period) -> Result<()> {
    let (began, mut shown) = (Instant::now(), String::new());
    loop {
        let progress = draining::step(&cluster.client, name, CordonCause::Manual).await?;
        let Some(pause) = draining::pause_after(&progress) else { return Ok(()) };
        let summary = draining::summary(&progress);
        ensure!(began.elapsed() < patience.0, "not drained after {patience}; {summary}");
        if summary != shown {
            say(format_args!("Draining; {summary}"));
            shown = summary;
        }
        sleep(pause).await;
    }
}
