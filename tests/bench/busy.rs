//! A large cluster whose pods keep changing, and in which one now and then needs a server.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use jiff::Timestamp;
use muster_lab::process::Task;
use muster_lab::{Json, Lab, manifest};
use serde_json::json;
use tokio::time::{interval, sleep};

use crate::rig::Rig;
use crate::table::{Table, median_and_worst};
use crate::usage::cpu_seconds;

const CHANGE_EVERY: Duration = Duration::from_millis(20);
const LONE_PODS: usize = 7;

/// The scheduler must be stopped, since this marks the pods in its place.
pub async fn measure(rig: &Rig, table: &mut Table) -> Result<()> {
    let lab = &rig.lab;
    let _changes = change_pods(lab).await;
    let (began, cpu_before, orders_before) = (Instant::now(), cpu_seconds(rig.pid()?)?, lab.orders().len());
    let (mut random, mut samples) = (fastrand::Rng::with_seed(1), Vec::new());
    for index in 0..LONE_PODS {
        sleep(Duration::from_millis(random.u64(6_000..12_000))).await;
        let name = format!("lone-{index}");
        lab.apply(&manifest::pod(&name, "7500m", "")).await;
        let mark = json!({"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]});
        let marked = Timestamp::now();
        lab.cluster.admin.merge_status("pods", &name, mark).await?;
        let order = lab.eventually("its order", async || lab.orders().into_iter().nth(orders_before + index)).await;
        samples.push(order.at.duration_since(marked));
    }
    ensure!(lab.orders().len() == orders_before + LONE_PODS, "more servers were ordered than pods");
    let share = (cpu_seconds(rig.pid()?)? - cpu_before) / began.elapsed().as_secs_f64();
    let what = "A lone pod → its order, at 1,000 nodes with 50 pod changes a second";
    table.add_row(what, "median ≤ 250 ms", &median_and_worst(samples));
    table.add_row("CPU meanwhile", "≤ 10% of a core", &format!("{:.1}%", share * 100.0));
    Ok(())
}

/// Pods stop being Ready and become so again, each of which is a change that a plan depends on.
async fn change_pods(lab: &Lab) -> Task {
    let names: Vec<_> = lab.list("pods?limit=100").await.iter().map(|pod| pod.name().to_owned()).collect();
    let admin = lab.cluster.admin.clone();
    Task::spawn(async move {
        let mut ticks = interval(CHANGE_EVERY);
        for status in ["False", "True"].iter().cycle() {
            for name in &names {
                ticks.tick().await;
                let _ = admin
                    .merge_status("pods", name, json!({"conditions": [{"type": "Ready", "status": status}]}))
                    .await;
            }
        }
    })
}
