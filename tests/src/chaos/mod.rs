//! The real scaler under a seeded storm of faults, judged afterwards from records that it did not write.

mod checker;
mod mischief;
mod names;
mod record;

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use fastrand::Rng;
use serde_json::json;

use crate::fleet::Boot;
use crate::{Json, Lab, NodeSpec, manifest};
use mischief::Mischief;
use names::{DAEMON, FOREIGN, GUARDED, LOCATIONS, SERVER_TYPES};
use record::{Limits, Record};

/// Longer than the five minutes for which the scaler avoids what was sold out or refused.
const TIME_TO_SETTLE: Duration = Duration::from_secs(8 * 60);

const POOLS: [Limits; 2] =
    [Limits { pool: "general", max: 4, budget: 1000.0 }, Limits { pool: "batch", max: 6, budget: 20.0 }];

/// Fails unless every invariant holds. The seed fixes the faults and their order, but not how they interleave.
pub async fn run(seed: u64, storm: Duration) -> Result<()> {
    let options = Lab::options().baked_image().scaler_env("MUSTER_LIST_INTERVAL", "3s");
    let lab =
        options.scaler_env("MUSTER_JOIN_DEADLINE", "45s").scaler_env("MUSTER_DRAIN_TIMEOUT", "20s").try_start().await?;
    furnish(&lab).await;

    let (mut rng, start) = (Rng::with_seed(seed), Instant::now());
    let say = |line: &str| println!("{:7.1}s  {line}", start.elapsed().as_secs_f64());
    // Counted in steps, not by the clock, so that a slow machine meets the same faults.
    for _ in 0..storm.as_secs() / 2 {
        say(&Mischief::draw(&mut rng).commit(&lab, rng.fork()).await?);
        tokio::time::sleep(Duration::from_millis(rng.u64(..4000))).await;
        if !lab.scaler.crashes().is_empty() {
            break;
        }
    }

    say("the faults stop");
    lab.hetzner.clear_faults();
    lab.hetzner.with(|project| project.stock.clear());
    lab.fleet.before_boot(|_, _| Boot::Now);
    lab.scale("web", 4).await;
    lab.scale("batch", 2).await;
    let calm = Instant::now();
    let record = loop {
        tokio::time::sleep(Duration::from_secs(2)).await;
        end_back_offs(&lab).await.iter().for_each(|pool| say(&format!("{pool} has backed off, so a person edits it")));
        let record = Record::take(&lab, &POOLS).await;
        if checker::loose_ends(&record).is_empty()
            || !checker::harm(&record).is_empty()
            || calm.elapsed() > TIME_TO_SETTLE
        {
            break record;
        }
    };

    // Harm ends the run early, before the cluster has had its time to settle.
    let violations =
        Some(checker::harm(&record)).filter(|harm| !harm.is_empty()).unwrap_or_else(|| checker::loose_ends(&record));
    let listed: String = violations.iter().map(|it| format!("\n  {:?}: {}", it.invariant, it.detail)).collect();
    ensure!(violations.is_empty(), "{}\n{}\n\nseed {seed} does not hold:{listed}", lab.overview().await, lab.logs());
    let (bought, requests) =
        (record.servers.iter().filter(|it| !record::is_foreign(&it.name)).count(), record.ledger.len());
    say(&format!("seed {seed} holds: {bought} servers bought, {requests} requests to Hetzner"));
    Ok(())
}

/// After three failed joins in a row a pool pauses for up to an hour, or until it is edited.
async fn end_back_offs(lab: &Lab) -> Vec<String> {
    let mut edited = Vec::new();
    for pool in lab.list("nodepools").await {
        let is_current = pool["status"]["observedGeneration"] == pool["metadata"]["generation"];
        if is_current && pool["status"]["conditions"].items().iter().any(|it| it["reason"] == "JoinsFailing") {
            let cap = pool["spec"]["purchasesPerHour"].as_u64().unwrap_or_default() + 1;
            lab.patch("nodepools", pool.name(), json!({"spec": {"purchasesPerHour": cap}})).await;
            edited.push(pool.name().to_owned());
        }
    }
    edited
}

async fn furnish(lab: &Lab) {
    // Another cluster of the same name, with a pool of the same name, shares the project.
    let twin = json!({
        "muster.k3s/cluster": "lab", "muster.k3s/cluster-uid": "another", "muster.k3s/pool": "general",
        "muster.k3s/machine-uid": "another",
    });
    let by_hand = lab.hetzner.with(|project| {
        project.add_server(json!({"name": format!("{FOREIGN}-twin"), "labels": twin}));
        project.add_server(json!({"name": format!("{FOREIGN}-node")}))
    });
    let node = NodeSpec::foreign(&by_hand.name).provider_id(&format!("hcloud://{}", by_hand.id));
    lab.add_node(node.label("muster.k3s/pool", "general").taint("theirs", "true", "NoSchedule")).await;

    for Limits { pool, max, budget } in POOLS {
        let taints = (pool == "batch").then(|| json!([{"key": "batch", "effect": "NoSchedule"}]));
        let spec = json!({
            "max": max, "monthlyBudget": budget, "purchasesPerHour": 1000,
            "hetzner": {"serverTypes": SERVER_TYPES, "locations": LOCATIONS, "spread": pool == "general"},
            "node": {"taints": taints}, "scaleDown": {"idleFor": "3s"}, "repair": {"notReadyFor": "10s", "afterReset": "30s"},
        });
        lab.apply(&manifest::pool(pool, &spec.to_string())).await;
    }
    let on_batch = "spec: {nodeSelector: {muster.k3s/pool: batch}, tolerations: [{key: batch}]}";
    let slow_to_stop = json!({"metadata": {"annotations": {crate::kubelet::STOP_SECONDS: "3"}}}).to_string();
    let workloads = [
        manifest::daemon_set(DAEMON, "50m", "spec: {priorityClassName: system-node-critical}"),
        manifest::deployment(GUARDED, 3, "400m", &slow_to_stop),
        manifest::budget(GUARDED, 2),
        manifest::deployment("web", 4, "700m", ""),
        manifest::deployment("batch", 2, "1500m", on_batch),
    ];
    lab.apply(&workloads.concat()).await;
}
