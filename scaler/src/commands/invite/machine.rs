//! The Machine that waits for an invited machine.

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use k8s_openapi::api::{coordination::v1::Lease, core::v1::Node};
use kube::{
    Api, Client, ResourceExt,
    api::{Patch, PatchParams, PostParams},
};
use muster_daemon::{
    cluster::{loose_machines, parse_own},
    executor::delete_ticket,
};
use muster_shared::{
    keys,
    resources::{Additions, Machine, MachineSpec, MachineState},
    ticket::{REUSABLE, Ticket},
    values::Period,
};
use serde_json::json;

/// A kubelet renews its Lease every ten seconds.
const LEASE_LIFE: Period = Period::seconds(40);

pub fn new_name(pool: &str) -> String {
    format!("{pool}-{}", muster_planner::random_suffix(&mut fastrand::Rng::new()))
}

pub struct Invited {
    pub machine: Machine,
    pub warning: Option<String>,
}

/// Creates the Machine, or lets one whose node has lost its place in the cluster join again.
pub async fn create_or_renew(
    client: &Client,
    name: &str,
    pool: &str,
    additions: Additions,
    ticket: &Ticket,
) -> Result<Invited> {
    let machines = Api::<Machine>::all(client.clone());
    let additions = Some(additions).filter(|additions| *additions != Additions::default());
    let node = Api::<Node>::all(client.clone()).get_opt(name).await.with_context(|| format!("reading Node {name}"))?;
    ensure!(
        !node.as_ref().is_some_and(|node| node.labels().contains_key(keys::CONTROL_PLANE)),
        "Node {name} is a k3s server, and Muster manages only agents: invite another machine"
    );
    let Some(known) = find(client, name).await.with_context(|| format!("reading Machine {name}"))? else {
        let spec =
            MachineSpec { pool: pool.into(), additions, tickets: vec![ticket.id().into()], ..Default::default() };
        let mut machine = Machine::new(name, spec);
        machine.labels_mut().insert(keys::POOL.into(), pool.into());
        let created = machines.create(&PostParams::default(), &machine).await;
        return Ok(Invited { machine: created.with_context(|| format!("creating Machine {name}"))?, warning: None });
    };
    check_renewable(&known, pool)?;
    ensure!(
        !(known.spec.joined_at.is_some() && node.is_some() && is_alive(client, name).await?),
        "Machine {name} has joined and is alive: choose another --name, or run `muster-agent leave` on it first"
    );

    // The report goes first: a stage from the last join would pass for proof of this one.
    let (options, subject) = (PatchParams::default(), || format!("inviting Machine {name} again"));
    machines.patch_status(name, &options, &Patch::Merge(json!({"status": null}))).await.with_context(subject)?;
    // The cluster may have been upgraded since, and the name have gone to other hardware.
    let mut spec = json!({
        "tickets": [ticket.id()], "joinedAt": null, "readyAt": null, "clusterVersion": null, "inProject": null,
    });
    if node.is_none() {
        // The agent then waits until the scaler has said anew what the Node registers with.
        spec["cloudController"] = json!(null);
    }
    if let Some(Additions { labels, taints }) = additions {
        let earlier = known.spec.additions.iter().flat_map(|earlier| earlier.labels.keys());
        spec["additions"] = json!({"labels": labels, "taints": taints});
        for dropped in earlier.filter(|key| !labels.contains_key(*key)) {
            spec["additions"]["labels"][dropped] = json!(null);
        }
    }
    let annotations = json!({REUSABLE: null, keys::INVITED_AT: format!("{:.0}", Timestamp::now())});
    let patch = Patch::Merge(json!({"metadata": {"annotations": annotations}, "spec": spec}));
    machines.patch(name, &options, &patch).await.with_context(subject)?;
    if !known.annotations().contains_key(REUSABLE) {
        for replaced in &known.spec.tickets {
            delete_ticket(client, replaced).await?;
        }
    }
    let warning = node.filter(|_| known.spec.joined_at.is_some()).map(|_| {
        format!("Node {name} still exists. If the machine was reinstalled, first `kubectl delete node {name}`.")
    });
    Ok(Invited { machine: known, warning })
}

async fn find(client: &Client, name: &str) -> Result<Option<Machine>> {
    Ok(loose_machines(client).get_opt(name).await?.map(|machine| parse_own(json!(machine))).transpose()?)
}

fn check_renewable(machine: &Machine, pool: &str) -> Result<()> {
    let (name, spec) = (machine.name(), &machine.spec);
    ensure!(spec.server.is_none(), "Machine {name} is a server that Muster bought: choose another --name");
    ensure!(
        spec.pool == pool,
        "Machine {name} is in pool {}: choose another --name, or `kubectl delete mm {name}` first",
        spec.pool
    );
    ensure!(
        machine.metadata.deletion_timestamp.is_none() && spec.state == MachineState::Active,
        "Machine {name} is being removed: wait until it is gone, or choose another --name"
    );
    Ok(())
}

async fn is_alive(client: &Client, node: &str) -> Result<bool> {
    let lease = Api::<Lease>::namespaced(client.clone(), "kube-node-lease").get_opt(node).await;
    let renewed = lease.with_context(|| format!("reading the Lease of {node}"))?.and_then(|it| it.spec?.renew_time);
    Ok(renewed.is_some_and(|renewed| LEASE_LIFE.after(renewed.0) > Timestamp::now()))
}
