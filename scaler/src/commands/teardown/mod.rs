mod choice;
mod release;

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::core::v1::Node;
use kube::{
    Api, Client,
    api::{DynamicObject, ListParams},
};
use muster_daemon::cluster;
use muster_model::{Act, counted};
use muster_providers::hetzner::{Access, Cause, Filter, Group, GroupStep, Hetzner, NO_TOKEN, Owner, Server};
use muster_shared::{errors::describe, keys};

use self::{
    choice::{ClusterIdentity, has_machine},
    release::Leftovers,
};
use super::{
    console::{self, Consent},
    running_scaler::RunningScaler,
};
use crate::{connection::Connection, table};

/// The address of a cluster that is gone usually swallows packets.
const CLUSTER_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Args {
    /// Only the servers that have no Machine. The cluster must be reachable
    #[arg(long)]
    orphans: bool,
    /// The servers' label muster.k3s/cluster, which it takes to delete any
    #[arg(long, env = "MUSTER_CLUSTER_NAME", value_parser = label_value, value_name = "NAME")]
    cluster_name: Option<String>,
    /// Their label muster.k3s/cluster-uid, which it takes to delete those of a cluster that is gone
    #[arg(long, value_parser = label_value, value_name = "UID")]
    cluster_uid: Option<String>,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    hetzner: Access,
}

/// It goes into a selector.
fn label_value(text: &str) -> Result<String, &'static str> {
    let is_valid = !text.is_empty() && keys::is_label_value(text);
    is_valid.then(|| text.into()).ok_or("use at most 63 letters, digits, '-', '_' and '.'")
}

pub async fn run(args: Args) -> Result<()> {
    let hetzner = args.hetzner.connect()?.context(NO_TOKEN)?;
    let reached = match reach(&args.connection).await {
        Ok((_, uid)) if args.cluster_uid.as_ref().is_some_and(|meant| *meant != uid) => None,
        Ok(reached) => Some(reached),
        Err(error) => {
            eprintln!("warning: {}", describe(&error));
            None
        }
    };
    let (client, uid) = reached.unzip();
    ensure!(
        client.is_some() || !args.orphans,
        "nothing was deleted, since only the cluster itself knows which servers have a Machine: give its --kubeconfig"
    );
    let identity = ClusterIdentity { name: args.cluster_name, uid: args.cluster_uid.or(uid) };
    let mut servers =
        hetzner.servers(Filter::Labelled(identity.selector()?)).await.context("cannot list the servers")?;
    let mut groups = hetzner.groups(&identity.selector()?).await.context("cannot list the placement groups")?;
    let labels = servers.iter().map(|server| &server.labels).chain(groups.iter().map(|group| &group.labels));
    let mut leftovers = None;
    if let Some(client) = client.as_ref().filter(|_| !args.orphans) {
        let RunningScaler { leader, namespace, .. } = RunningScaler::read(client).await;
        if leader.confirmed(client, namespace.as_deref()).await.is_absent() {
            leftovers = Some(Leftovers::read(client).await?);
        }
    }
    let Some(owner) = identity.owner(labels)? else {
        console::print("This project has no server of that cluster.")?;
        warn_of_other_name(&hetzner, &identity).await?;
        let Some(leftovers) = leftovers.filter(|it| !it.is_empty() && !args.consent.is_dry_run()) else {
            return Ok(());
        };
        args.consent
            .obtain("No scaler leads. Delete the Machines whose servers are gone, and let the pools be deleted?")?;
        return all_are_gone(leftovers.release(&hetzner, &BTreeSet::new()).await?);
    };

    if servers.iter().any(|server| !owner.has(server)) {
        eprintln!("warning: another cluster is named {} too, and its servers are not listed", owner.cluster_name);
    }
    let witness = client.as_ref().filter(|_| args.orphans);
    // A Machine is written before its server is ordered, so Machines are read second.
    let machines = read_machines(witness).await?;
    servers.retain(|server| owner.has(server) && !has_machine(server, &machines));
    let doomed = servers.iter().filter(|server| !server.delete_protected).map(|server| server.id).collect();
    groups.retain(|group| !args.orphans && is_left_empty(group, &owner, &doomed));
    console::print(&listing(&owner, &servers, &groups))?;
    if let Some(client) = witness {
        warn_of_ready_nodes(client, &servers).await?;
    }
    if args.consent.is_dry_run()
        || (servers.is_empty() && groups.is_empty() && leftovers.as_ref().is_none_or(Leftovers::is_empty))
    {
        return Ok(());
    }
    ensure!(
        identity.uid.is_some(),
        "nothing was deleted, since a cluster of the same name may own these: if they are the ones, give {}",
        choice::flags(&owner.cluster_name, &owner.cluster_uid)
    );
    ensure!(
        identity.name.is_some(),
        "nothing was deleted, since a restored copy of a cluster would list its original's servers: \
         if these are the ones, give --cluster-name {}",
        muster_model::printable(&owner.cluster_name)
    );
    if client.is_some() && !args.orphans && leftovers.is_none() {
        eprintln!(
            "warning: a scaler leads, and buys servers again. \
             `kubectl delete nodepools --all` drains and returns them instead"
        );
    }
    let (server_count, group_count) = (counted(servers.len(), "server"), counted(groups.len(), "placement group"));
    let objects = if leftovers.is_some() { " No scaler leads, so their Nodes and Machines go too." } else { "" };
    args.consent.obtain(&format!("Delete {server_count} with their disks, undrained, and {group_count}?{objects}"))?;

    // The question may have stood for long, and the scaler takes live orphans back.
    let machines = read_machines(witness).await?;
    servers.retain(|server| !has_machine(server, &machines));
    let (deleted, mut left) = delete(&hetzner, &owner, &servers, &groups).await?;
    if let Some(leftovers) = leftovers {
        left = left.max(leftovers.release(&hetzner, &deleted).await?);
    }
    all_are_gone(left)
}

/// The name may be misspelt, and then the servers that were meant stay billed.
async fn warn_of_other_name(hetzner: &impl Hetzner, identity: &ClusterIdentity) -> Result<()> {
    let Some(uid) = identity.uid.as_ref().filter(|_| identity.name.is_some()) else { return Ok(()) };
    let by_uid = Filter::Labelled([(keys::CLUSTER_UID.into(), uid.clone())].into());
    let servers = hetzner.servers(by_uid).await.context("cannot list the servers")?;
    for name in servers.iter().filter_map(|server| server.labels.get(keys::CLUSTER)).collect::<BTreeSet<_>>() {
        console::warn(&format!(
            "servers with this cluster's UID are billed under the name {name}: if they are the ones, and not those of \
             the cluster that this one is a copy of, give --cluster-name {name}"
        ));
    }
    Ok(())
}

/// A worker may have lost its Machine to a restore of etcd, and still run pods.
async fn warn_of_ready_nodes(client: &Client, servers: &[Server]) -> Result<()> {
    let nodes = Api::<Node>::all(client.clone());
    for Server { name, .. } in servers {
        let node = nodes.get_opt(name).await.context("nothing was deleted, since Nodes cannot be read")?;
        let conditions = node.and_then(|node| node.status?.conditions).unwrap_or_default();
        if conditions.iter().any(|condition| condition.type_ == "Ready" && condition.status == "True") {
            console::warn(&format!(
                "the Node {name} is Ready, and may have pods and data: drain it first, or let a scaler take it back, \
                 which needs its pool"
            ));
        }
    }
    Ok(())
}

fn all_are_gone(left: usize) -> Result<()> {
    ensure!(left == 0, "{left} could not be deleted: see why above, and run this again");
    Ok(())
}

async fn reach(connection: &Connection) -> Result<(Client, String)> {
    let client = connection.client().await?;
    let uid =
        tokio::time::timeout(CLUSTER_TIMEOUT, cluster::uid(&client)).await.context("the cluster does not answer")?;
    Ok((client, uid?))
}

async fn read_machines(client: Option<&Client>) -> Result<Vec<DynamicObject>> {
    let Some(client) = client else { return Ok(Vec::new()) };
    Ok(cluster::loose_machines(client)
        .list(&ListParams::default())
        .await
        .context("nothing was deleted, since Machines cannot be listed")?
        .items)
}

/// A group goes on listing a deleted server for a while.
fn is_left_empty(group: &Group, owner: &Owner, deleted: &BTreeSet<i64>) -> bool {
    owner.labels().iter().all(|(key, value)| group.labels.get(key) == Some(value))
        && group.servers.iter().all(|server| deleted.contains(server))
}

fn listing(owner: &Owner, servers: &[Server], groups: &[Group]) -> String {
    let server_rows = servers.iter().map(|server| {
        [
            server.name.clone(),
            server.id.to_string(),
            server.labels.get(keys::POOL).cloned().unwrap_or_default(),
            server.server_type.clone(),
            server.location.clone(),
            server.created.strftime("%Y-%m-%d %H:%M").to_string(),
            if server.delete_protected { "protected, and stays".into() } else { String::new() },
        ]
    });
    let group_rows = groups.iter().map(|group| [group.name.clone(), group.id.to_string()]);
    let parts = [
        Some(muster_model::printable(&format!("Cluster {}, UID {}", owner.cluster_name, owner.cluster_uid))),
        table::section("Servers", ["NAME", "ID", "POOL", "TYPE", "LOCATION", "CREATED", ""], server_rows)
            .or_else(|| Some("No server to delete.".into())),
        table::section("Placement groups", ["NAME", "ID"], group_rows),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join("\n\n")
}

/// Goes on after a failure, since every server that is left costs money.
/// Returns the servers that it has deleted, and how many things it has not.
async fn delete(
    hetzner: &impl Hetzner,
    owner: &Owner,
    servers: &[Server],
    groups: &[Group],
) -> Result<(BTreeSet<i64>, usize)> {
    let (mut deleted, mut left) = (BTreeSet::new(), 0);
    let mut report = |what: String, outcome: Result<()>| match outcome {
        Ok(()) => console::print(&format!("Deleted {what}")),
        Err(error) => {
            left += 1;
            eprintln!("warning: {what} stays: {}", describe(&error));
            Ok(())
        }
    };
    for server in servers {
        let outcome = delete_server(hetzner, owner, server).await;
        deleted.extend(outcome.is_ok().then_some(server.id));
        report(format!("server {}", server.name), outcome)?;
    }
    if !groups.is_empty() {
        let current = hetzner.groups(&owner.labels()).await.context("cannot list the placement groups again")?;
        for group in current.iter().filter(|group| groups.iter().any(|listed| listed.id == group.id)) {
            let outcome = async {
                ensure!(is_left_empty(group, owner, &deleted), "it still has servers");
                Ok(hetzner.change_groups(&GroupStep::Delete(group.id)).await?)
            };
            report(format!("placement group {}", muster_model::printable(&group.name)), outcome.await)?;
        }
    }
    Ok((deleted, left))
}

async fn delete_server(hetzner: &impl Hetzner, owner: &Owner, listed: &Server) -> Result<()> {
    let Some(server) = hetzner.server(listed.id).await? else { return Ok(()) };
    ensure!(owner.has(&server) && server.labels == listed.labels, "its labels have changed since it was listed");
    ensure!(!server.delete_protected, "it is protected: hcloud server disable-protection {} delete rebuild", server.id);
    match hetzner.act(server.id, &Act::Delete { even_if_off: true }, &server.labels).await {
        Err(fault) if fault.cause != Cause::NotFound => bail!(fault),
        _ => Ok(()),
    }
}
