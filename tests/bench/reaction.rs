//! How soon an order follows its cause. The times are those of the API server's audit log and of Hetzner's ledger.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::{SignedDuration, Timestamp};
use muster_lab::hetzner::{Fault, Reply, Status};
use muster_lab::{Lab, manifest};
use tokio::time::sleep;

use crate::args::{Bench, Contender};
use crate::rig::{Range, Rig};
use crate::table::{Table, median, median_and_worst};

/// Each such pod needs a cx23 of its own.
const CPU: &str = "1500m";
const LONE_PODS: usize = 11;
const BURST: usize = 100;
const ORDER_TAKES: Duration = Duration::from_secs(1);

pub async fn measure(bench: &Bench, table: &mut Table) -> Result<()> {
    for contender in &bench.contenders() {
        bursts(bench, contender, table).await?;
        lone_pods(Rig::new(bench).await?, contender, table).await?;
        stock_outs(Rig::new(bench).await?, contender, table).await?;
    }
    Ok(())
}

/// When the scheduler first said of each of these pods that it has no node for it.
pub fn marked_unschedulable(lab: &Lab, prefix: &str) -> Vec<Timestamp> {
    let mut marks = lab.cluster.audit();
    marks.retain(|write| write.resource == "pods/status" && write.name.starts_with(prefix));
    marks.sort_by(|a, b| (&a.name, a.at).cmp(&(&b.name, b.at)));
    marks.dedup_by(|later, first| later.name == first.name);
    marks.into_iter().map(|write| write.at).collect()
}

async fn orders(lab: &Lab, count: usize) -> Vec<Timestamp> {
    lab.eventually(&format!("{count} orders"), async || lab.orders().len() >= count).await;
    lab.orders().into_iter().map(|order| order.at).collect()
}

async fn lone_pods(mut rig: Rig, contender: &Contender, table: &mut Table) -> Result<()> {
    rig.start(contender, &Range::of(&["cx23"])).await?;
    let (lab, mut random, mut samples) = (&rig.lab, fastrand::Rng::with_seed(1), Vec::new());
    for index in 0..LONE_PODS {
        // Long enough for a pod to be alone, and uneven, so that it meets a polling loop at any point.
        sleep(Duration::from_millis(random.u64(3_000..13_000))).await;
        let name = format!("lone-{index:02}");
        lab.apply(&manifest::pod(&name, CPU, "")).await;
        let ordered = orders(lab, index + 1).await[index];
        samples.push(ordered.duration_since(marked_unschedulable(lab, &name).pop().context("no pod was marked")?));
    }
    ensure!(lab.orders().len() == LONE_PODS, "more servers were ordered than pods");
    let what = "A lone pod is marked unschedulable → its order";
    table.note(contender, what, "median ≤ 250 ms", median_and_worst(samples));
    Ok(())
}

async fn stock_outs(mut rig: Rig, contender: &Contender, table: &mut Table) -> Result<()> {
    let types = ["cx23", "cx33", "cx43", "cx53", "cpx22", "cpx32"];
    rig.start(contender, &Range::of(&types)).await?;
    let mut refusals = 1..types.len();
    rig.lab.hetzner.inject(move |call| {
        let sold_out = Reply::error(412, "resource_unavailable", "error during placement");
        (call.is("POST", "/servers") && refusals.next().is_some()).then_some(Fault::Refuse(sold_out))
    });
    rig.lab.apply(&manifest::pod("lone", CPU, "")).await;
    let gaps = orders(&rig.lab, types.len()).await.windows(2).map(|pair| pair[1].duration_since(pair[0])).collect();
    table.note(contender, "A sold-out reply → the order for the next choice", "≤ 250 ms", median_and_worst(gaps));
    Ok(())
}

async fn bursts(bench: &Bench, contender: &Contender, table: &mut Table) -> Result<()> {
    let (mut times, mut requests) = (Vec::new(), Vec::new());
    for _ in 0..bench.runs {
        let (time, each) = burst(Rig::new(bench).await?, contender).await?;
        times.push(time);
        requests.push(each);
    }
    let what = "100 servers are wanted → all are ordered, at 1 s an order";
    table.note(contender, what, "≤ 3 s", median_and_worst(times));
    table.note(contender, "Hetzner requests for each server of that burst", "≤ 3", format!("{:.1}", median(requests)));
    Ok(())
}

/// The time from the last pod to the last order, and the requests for each server.
async fn burst(mut rig: Rig, contender: &Contender) -> Result<(SignedDuration, f64)> {
    rig.start(contender, &Range { has_network: false, ..Range::of(&["cx23"]) }).await?;
    let lab = &rig.lab;
    lab.hetzner.with(|project| project.step = Duration::from_secs(5));
    lab.hetzner.inject(|call| call.is("POST", "/servers").then_some(Fault::Delay(ORDER_TAKES)));
    let before = lab.hetzner.ledger().len();
    lab.apply(&manifest::deployment("burst", BURST, CPU, "")).await;
    let last_order = orders(lab, BURST).await[BURST - 1];
    let last_pod = marked_unschedulable(lab, "burst").into_iter().max().context("no pod was marked")?;

    lab.eventually("all servers run", async || lab.servers().iter().all(|it| it.status == Status::Running)).await;
    // Either autoscaler may still be asking how its orders went.
    sleep(Duration::from_secs(30)).await;
    let each = (lab.hetzner.ledger().len() - before) as f64 / lab.servers().len() as f64;
    Ok((last_order.duration_since(last_pod), each))
}
