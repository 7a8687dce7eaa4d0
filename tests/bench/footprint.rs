//! What an autoscaler uses while there is nothing to do: memory, CPU, writes and requests to Hetzner.

use std::time::{Duration, Instant};

use anyhow::Result;
use muster_lab::api::USER_AGENT;
use muster_lab::cluster::Daemon;
use tokio::time::sleep;

use crate::args::{Bench, Contender};
use crate::crew::Crew;
use crate::rig::{Range, Rig};
use crate::table::Table;
use crate::usage::{cpu_seconds, peak_mebibytes};
use crate::{busy, crowd};

const WINDOW: Duration = Duration::from_secs(60);
/// Long enough to hold the scaler's reading of the catalog, every 15 minutes.
const SHORTEST_COUNT: Duration = Duration::from_secs(16 * 60);

fn range(servers: usize) -> Range<'static> {
    Range { min: servers, has_network: servers < 100, ..Range::of(&["cx43"]) }
}

/// A cluster in which nothing changes by itself.
async fn still_cluster(bench: &Bench) -> Result<(Rig, Crew)> {
    let rig = Rig::new(bench).await?;
    [Daemon::ControllerManager, Daemon::Scheduler].into_iter().for_each(|daemon| rig.lab.cluster.kill_daemon(daemon));
    rig.lab.hetzner.with(|project| (project.server_quota, project.primary_ip_quota) = (2000, 4000));
    let crew = Crew::new(&rig.lab);
    Ok((rig, crew))
}

/// Muster buys the servers, so that each has its Machine.
async fn grow(rig: &mut Rig, crew: &Crew, servers: usize) -> Result<()> {
    rig.start(&Contender::Muster, &range(servers)).await?;
    let mut enlisted = crew.names().len();
    while enlisted < servers {
        let more = async || Some(crew.enlist(&rig.lab).await.unwrap()).filter(|count| *count > enlisted);
        enlisted = rig.lab.eventually("another server runs", more).await;
    }
    rig.lab.settled("workers", servers).await;
    rig.lab.eventually("the tickets are gone", async || rig.lab.tickets().await.is_empty()).await;
    rig.stop();
    Ok(())
}

pub async fn measure(bench: &Bench, table: &mut Table) -> Result<()> {
    let (mut rig, crew) = still_cluster(bench).await?;
    for (nodes, size, target) in
        [(100, "100 nodes and 3,000", "≤ 24 MiB"), (1000, "1,000 nodes and 30,000", "≤ 54 MiB")]
    {
        let before = crew.names().len();
        grow(&mut rig, &crew, nodes).await?;
        crowd::move_in(&rig.lab, &crew.names()[before..]).await?;
        for contender in &bench.contenders() {
            rig.start(contender, &range(nodes)).await?;
            if nodes == 100 {
                idle(&rig, contender, table).await?;
            }
            relist(&rig, contender).await?;
            let what = format!("Peak resident memory at {size} pods, through a relist");
            table.note(contender, &what, target, format!("{:.0} MiB", peak_mebibytes(rig.pid()?)?));
            if nodes == 1000 && matches!(contender, Contender::Muster) {
                busy::measure(&rig, table).await?;
            }
            rig.stop();
        }
    }
    Ok(())
}

async fn idle(rig: &Rig, contender: &Contender, table: &mut Table) -> Result<()> {
    // Its first passes have something to say of every node.
    sleep(WINDOW / 4).await;
    let (began, before) = (jiff::Timestamp::now(), cpu_seconds(rig.pid()?)?);
    sleep(WINDOW).await;
    let share = (cpu_seconds(rig.pid()?)? - before) / WINDOW.as_secs_f64();
    table.note(contender, "CPU when idle at 100 nodes", "≤ 0.1% of a core", format!("{:.2}%", share * 100.0));
    let writes = rig.lab.cluster.audit().iter().filter(|write| write.at > began && write.agent != USER_AGENT).count();
    table.note(contender, "Writes in that minute, but for its Lease", "0", writes.to_string());
    Ok(())
}

async fn relist(rig: &Rig, contender: &Contender) -> Result<()> {
    let listings = || rig.lab.scaler.log().lines().filter(|line| line.ends_with(" ready")).count();
    let before = listings();
    rig.lab.cluster.start_daemon(Daemon::ApiServer).await?;
    match contender {
        Contender::Muster => rig.lab.eventually("the scaler has listed again", async || listings() > before).await,
        // It gives no sign of having listed.
        Contender::ClusterAutoscaler(_) => sleep(WINDOW / 2).await,
    }
    sleep(WINDOW / 4).await;
    Ok(())
}

/// An idle autoscaler whose requests are being counted.
pub struct Count {
    _crew: Crew,
    rig: Rig,
    contender: Contender,
    since: (Instant, usize),
}

pub async fn begin_counting(bench: &Bench) -> Result<Vec<Count>> {
    let mut counts = Vec::new();
    for contender in bench.contenders() {
        let (mut rig, crew) = still_cluster(bench).await?;
        grow(&mut rig, &crew, 40).await?;
        rig.start(&contender, &range(40)).await?;
        counts.push(Count { since: (Instant::now(), rig.lab.hetzner.ledger().len()), _crew: crew, rig, contender });
    }
    Ok(counts)
}

impl Count {
    pub async fn end(self, table: &mut Table) {
        let (began, before) = self.since;
        sleep(SHORTEST_COUNT.saturating_sub(began.elapsed())).await;
        let an_hour = (self.rig.lab.hetzner.ledger().len() - before) as f64 * 3600.0 / began.elapsed().as_secs_f64();
        table.note(&self.contender, "Hetzner requests an hour, idle at 40 servers", "≤ 150", format!("{an_hour:.0}"));
    }
}
