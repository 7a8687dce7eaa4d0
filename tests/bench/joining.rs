//! Joins by the real agent, under either autoscaler.

use anyhow::{Context, Result, ensure};
use jiff::{SignedDuration, Timestamp};
use muster_lab::fleet::Boot;
use muster_lab::{Json, Lab, manifest};
use serde_json::json;

use crate::args::{Bench, Contender};
use crate::rig::{Range, Rig};
use crate::table::{Table, median_and_worst};

const JOINS: usize = 7;

pub async fn measure(bench: &Bench, table: &mut Table) -> Result<()> {
    for contender in &bench.contenders() {
        match contender {
            Contender::Muster => own_share(bench, table).await?,
            Contender::ClusterAutoscaler(_) => with_a_reusable_ticket(bench, contender, table).await?,
        }
    }
    Ok(())
}

async fn own_share(bench: &Bench, table: &mut Table) -> Result<()> {
    let mut rig = Rig::with(bench, Lab::options().baked_image()).await?;
    rig.start(&Contender::Muster, &Range::of(&["cx23"])).await?;
    let (lab, mut samples) = (&rig.lab, Vec::new());
    for count in 1..=JOINS {
        lab.fleet.before_boot(|_, _| Boot::Held);
        lab.patch("nodepools", "workers", json!({"spec": {"min": count}})).await;
        // A real server takes longer to boot than the scaler takes to learn its address.
        let addressed = async || {
            let machine = lab.list("machines").await.into_iter().find(|machine| machine["status"].is_null())?;
            machine["spec"]["privateNetwork"]["address"].is_string().then(|| machine.name().to_owned())
        };
        let name = lab.eventually("a new server has its address", addressed).await;
        lab.host(&name).await;
        let booted = Timestamp::now();
        lab.fleet.release().await?;
        lab.settled("workers", count).await;
        samples.push(share_of(lab, &name, booted).context("a stage was not reported")?);
    }
    let what = "The agent's share of a join, without downloads and k3s";
    table.note(&Contender::Muster, what, "≤ 500 ms", median_and_worst(samples));
    Ok(())
}

fn share_of(lab: &Lab, name: &str, booted: Timestamp) -> Option<SignedDuration> {
    let mut writes = lab.cluster.audit();
    writes.retain(|write| write.name == name && write.succeeded());
    let reached = |stage| writes.iter().find(|write| write.body.reported_stage() == Some(stage)).map(|write| write.at);
    let registered = writes.iter().find(|write| write.resource == "nodes" && write.verb == "create")?.at;
    let download = reached("Configuring")?.duration_since(reached("Downloading")?);
    let k3s = registered.duration_since(reached("Starting")?);
    Some(reached("Ready")?.duration_since(booted) - download - k3s)
}

/// Cluster Autoscaler orders the server, and Muster only lets it in.
async fn with_a_reusable_ticket(bench: &Bench, rival: &Contender, table: &mut Table) -> Result<()> {
    let mut rig = Rig::new(bench).await?;
    rig.lab.fleet.release().await?;
    rig.lab.scaler.start().await?;
    rig.lab.apply(&manifest::pool("edge", "hetzner: null")).await;
    let invitation = rig.lab.muster(&["invite", "--pool=edge", "--reusable", "--ttl=1h", "--user-data"]).await;
    ensure!(invitation.code == 0, "{}", invitation.stderr);
    rig.start(rival, &Range { user_data: &invitation.stdout, ..Range::of(&["cx23"]) }).await?;

    let lab = &rig.lab;
    lab.apply(&manifest::deployment("web", 2, "1500m", "")).await;
    lab.running("web", 2).await;
    let machines = lab.settled("edge", 2).await;
    for server in lab.servers() {
        let node = lab.get("nodes", &server.name).await.context("a server has no Node")?;
        ensure!(node["spec"]["providerID"] == format!("hcloud://{}", server.id), "{} is not known to it", server.name);
    }
    let figure = format!("{} of {}", machines.len(), lab.servers().len());
    table.note(rival, "Its servers that join by the agent and a reusable ticket", "all", figure);
    Ok(())
}
