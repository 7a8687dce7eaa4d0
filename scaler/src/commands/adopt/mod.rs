//! A server gets its Machine first and its labels second. The scaler deletes it only once it has both,
//! so a run that is cut short harms nothing, and the next one finishes it.

mod choice;

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use kube::{Api, ResourceExt, api::PostParams};
use muster_model::{Act, counted};
use muster_providers::hetzner::{Access, Filter, Hetzner, Owner, Server};
use muster_shared::{
    keys,
    resources::{Labels, Machine},
    values::Money,
};

use self::choice::{Chooser, Verdict};
use super::{
    autoscalers,
    console::{self, Consent},
    live::Live,
};
use crate::{connection::Connection, flags::SettingsFlags, table};

#[derive(clap::Args)]
pub struct Args {
    /// Only the servers of this Cluster Autoscaler node group
    #[arg(long, value_name = "NAME")]
    node_group: Option<String>,
    /// The NodePool that takes them [default: the one that is named after their node group, or was imported from it]
    #[arg(long, requires = "node_group", value_name = "NAME")]
    pool: Option<String>,
    /// What each of these servers really costs a month, net and with its IPv4 address. Without it, none is replaced merely to save money
    #[arg(long, requires = "node_group", value_name = "AMOUNT")]
    monthly_cost: Option<Money>,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    hetzner: Access,
    #[command(flatten)]
    settings: SettingsFlags,
}

pub async fn run(args: Args) -> Result<()> {
    let live = Live::open(&args.connection, &args.hetzner, &args.settings).await?;
    let (Some(hetzner), Some(project)) = (&live.hetzner, &live.state.project) else {
        bail!(muster_providers::hetzner::NO_TOKEN)
    };
    if let Some(cause) = live.staleness() {
        bail!("nothing is adopted while {cause}");
    }
    let owner = &project.owner;
    ensure!(
        live.settings.cluster_name.is_some() || project.servers.values().any(|server| owner.has(server)),
        "no server says yet what the scaler calls this cluster: give its --cluster-name"
    );
    if let Some(name) = live.scaler.settings.as_ref().and_then(|settings| settings.cluster_name.as_ref()) {
        ensure!(
            *name == owner.cluster_name,
            "the scaler calls this cluster {name}, and would disown servers that are labelled {}: leave out --cluster-name",
            owner.cluster_name
        );
    }
    if let Some(pool) = &args.pool {
        ensure!(
            live.cluster.pools.contains_key(pool),
            "there is no NodePool {pool} that can be read: see `kubectl get nodepools`"
        );
    }
    let mut servers = hetzner.servers(Filter::Having(keys::NODE_GROUP)).await.context("cannot list the servers")?;
    servers
        .retain(|server| args.node_group.is_none() || server.labels.get(keys::NODE_GROUP) == args.node_group.as_ref());
    let mut chooser = Chooser::new(&live, owner, args.pool.as_deref(), Timestamp::now());
    chooser.monthly_cost = args.monthly_cost;
    let mut verdicts: Vec<_> = servers.iter().map(|server| (server, chooser.judge(server))).collect();
    let listing = table::section("Servers", ["NAME", "NODE GROUP", "TYPE", "WHAT HAPPENS"], verdicts.iter().map(row));
    console::print(&listing.unwrap_or_else(|| "This project has no such server of Cluster Autoscaler's.".into()))?;
    verdicts.retain(|(_, verdict)| matches!(verdict, Verdict::Take { .. } | Verdict::Finish { .. }));
    if verdicts.is_empty() || args.consent.is_dry_run() {
        return Ok(());
    }
    if let Some(rival) = autoscalers::running(&autoscalers::deployments(&live.client).await?).next() {
        bail!("nothing was adopted, since {}: {}", rival.describe(), rival.how_to_stop());
    }
    let count = counted(verdicts.len(), "server");
    args.consent.obtain(&format!("Adopt {count}? Muster drains and deletes them once they are not needed."))?;
    for (server, verdict) in verdicts {
        let adopted = adopt(&live.client, hetzner, owner, server, verdict).await;
        adopted.with_context(|| format!("cannot adopt {}, which running this again will finish", server.name))?;
        console::print(&format!("Adopted {}", server.name))?;
    }
    Ok(())
}

fn row((server, verdict): &(&Server, Verdict)) -> [String; 4] {
    let outcome = match verdict {
        Verdict::Take { spec, new_taints, is_outdated } => {
            let fate = if *is_outdated {
                ", and is outdated there, since the pool does not list its type or location"
            } else {
                ""
            };
            let taints = new_taints.iter().map(|taint| format!(", and gets the taint {taint}"));
            format!("goes into pool {}{}{fate}", spec.pool, taints.collect::<String>())
        }
        Verdict::Finish { pool, .. } => format!("gets the labels that it lacks in pool {pool}"),
        Verdict::Done { pool } => format!("is in pool {pool} already"),
        Verdict::Leave(why) => format!("is left alone, since {why}"),
    };
    let group = server.labels.get(keys::NODE_GROUP).cloned().unwrap_or_default();
    [server.name.clone(), group, server.server_type.clone(), outcome]
}

async fn adopt(
    client: &kube::Client,
    hetzner: &impl Hetzner,
    owner: &Owner,
    listed: &Server,
    verdict: Verdict,
) -> Result<()> {
    // Hetzner replaces all labels at once, so they must be the present ones.
    let server = hetzner.server(listed.id).await?.context("it no longer exists")?;
    ensure!(server.labels == listed.labels, "its labels have changed since it was listed");
    let (pool, machine_uid) = match verdict {
        Verdict::Take { spec, .. } => {
            let (pool, mut machine) = (spec.pool.clone(), Machine::new(&server.name, *spec));
            machine.labels_mut().insert(keys::POOL.into(), pool.clone());
            let machine = Api::all(client.clone()).create(&PostParams::default(), &machine).await?;
            (pool, machine.uid().context("its Machine has no UID")?)
        }
        Verdict::Finish { pool, machine_uid } => (pool, machine_uid),
        Verdict::Done { .. } | Verdict::Leave(_) => return Ok(()),
    };
    let ties = [(keys::POOL.into(), pool), (keys::MACHINE_UID.into(), machine_uid)];
    let labels: Labels = server.labels.into_iter().chain(owner.labels()).chain(ties).collect();
    hetzner.act(server.id, &Act::Relabel, &labels).await?;
    Ok(())
}
