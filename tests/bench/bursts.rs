//! How long it takes until every pod of a burst has a node.

use std::time::Duration;

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use muster_lab::hetzner::Fault;
use muster_lab::manifest;
use tokio::time::sleep;

use crate::args::{Bench, Contender};
use crate::crew::Crew;
use crate::rig::{Range, Rig};
use crate::table::{Table, median};

const SCAN_INTERVAL: Duration = Duration::from_secs(10);

pub async fn measure(bench: &Bench, table: &mut Table) -> Result<()> {
    for pods in [10, 100, 1000] {
        for contender in &bench.contenders() {
            // The runs are spread evenly between two of Cluster Autoscaler's scans.
            let delay = |run| SCAN_INTERVAL * (2 * run + 1) / (2 * bench.runs);
            let once = async |run| burst(Rig::new(bench).await?, contender, pods, delay(run)).await;
            let runs = stream::iter(0..bench.runs).then(once).try_collect().await?;
            let what = format!("A burst of {pods} pods → its last binding");
            table.note(contender, &what, "below Cluster Autoscaler's", format!("{:.1} s", median(runs)));
        }
    }
    Ok(())
}

/// In seconds. An order is answered after 1, and its server runs after 15.
async fn burst(mut rig: Rig, contender: &Contender, pods: usize, delay: Duration) -> Result<f64> {
    rig.start(contender, &Range { has_network: false, ..Range::of(&["cx23", "cx33", "cx43", "cx53"]) }).await?;
    let (lab, crew) = (&rig.lab, Crew::new(&rig.lab));
    lab.hetzner.with(|project| project.step = Duration::from_secs(5));
    lab.hetzner.inject(|call| call.is("POST", "/servers").then_some(Fault::Delay(Duration::from_secs(1))));
    sleep(delay).await;

    let began = Timestamp::now();
    lab.apply(&manifest::deployment("burst", pods, "500m", "")).await;
    let enlisting = async {
        loop {
            crew.enlist(lab).await.unwrap();
            sleep(Duration::from_millis(100)).await;
        }
    };
    let all_are_bound = lab.eventually("every pod is bound", async || {
        let exist = lab.get("deployments", "burst").await.unwrap_or_default()["status"]["replicas"] == pods;
        exist && lab.list("pods?limit=1&fieldSelector=spec.nodeName=").await.is_empty()
    });
    tokio::select! { () = all_are_bound => {}, () = enlisting => {} }
    let bindings = lab.cluster.audit().into_iter().filter(|write| write.resource == "pods/binding");
    Ok(bindings.map(|write| write.at).max().context("no pod was bound")?.duration_since(began).as_secs_f64())
}
