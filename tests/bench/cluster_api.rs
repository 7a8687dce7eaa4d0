//! Both autoscalers on MachineDeployments. The times are those of the API server's audit log.

use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use jiff::Timestamp;
use muster_cluster_api::NAMESPACE;
use muster_cluster_api::manifest::Version;
use muster_lab::cluster_api::{ClusterApi, pool};
use muster_lab::net::Port;
use muster_lab::process::Process;
use muster_lab::{Lab, manifest};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::args::{Bench, Contender};
use crate::reaction::marked_unschedulable;
use crate::rig;
use crate::table::{Table, median, median_and_worst};

const LONE_PODS: usize = 7;
/// Name, cores and monthly price. A core costs least in the medium one.
const SIZES: [(&str, u32, u64); 3] = [("small", 2, 24), ("medium", 4, 40), ("large", 8, 96)];
/// Name, replicas and CPU.
const APPS: [(&str, usize, &str); 4] =
    [("web", 12, "500m"), ("api", 6, "1200m"), ("batch", 3, "2500m"), ("db", 1, "5")];

pub async fn measure(bench: &Bench, table: &mut Table) -> Result<()> {
    for contender in &bench.contenders() {
        let cluster = start(bench, &SIZES[..1], &json!({})).await?;
        let rival = start_autoscaler(&cluster, contender, &SIZES[..1]).await?;
        let what = "Cluster API: a lone pod is marked unschedulable → the count is raised";
        table.note(contender, what, "median ≤ 250 ms", lone_pods(&cluster).await?);
        drop((rival, cluster));

        for (nodes, spec) in kinds_of_nodes(contender) {
            let mut costs = Vec::new();
            for _ in 0..bench.runs {
                costs.push(buy(bench, contender, &spec).await?);
            }
            let what = format!("Cluster API: a month of what it buys for 22 pods, with nodes that {nodes}");
            table.note(contender, &what, "", format!("{:.0} of {costs:.0?}", median(costs.clone())));
        }
    }
    Ok(())
}

/// How soon a Node takes pods decides whether it can be held for its own.
fn kinds_of_nodes(contender: &Contender) -> Vec<(&'static str, Value)> {
    let mut kinds = vec![
        ("boot in 15 s and are Ready 5 s later", json!({"bootSeconds": 15, "cniSeconds": 5})),
        ("boot and are Ready at once", json!({})),
    ];
    // Nothing else would take that taint off.
    if matches!(contender, Contender::Muster) {
        kinds.push((
            "do so, but register held",
            json!({"taints": [{"key": "muster.k3s/held", "effect": "NoSchedule"}]}),
        ));
    }
    kinds
}

async fn start(bench: &Bench, sizes: &[(&str, u32, u64)], spec: &Value) -> Result<ClusterApi> {
    let cluster = ClusterApi::try_start(Lab::options().product_from(&bench.product), Version::V1Beta2).await?;
    cluster.give_rights().await;
    for (name, cores, _) in sizes {
        cluster.add_with(name, *cores, spec).await;
    }
    Ok(cluster)
}

/// With its default settings.
async fn start_autoscaler(
    cluster: &ClusterApi,
    contender: &Contender,
    sizes: &[(&str, u32, u64)],
) -> Result<Option<(Process, Port)>> {
    let lab = &cluster.lab;
    let Contender::ClusterAutoscaler(program) = contender else {
        let entries: Vec<_> =
            sizes.iter().map(|(name, _, price)| format!("{{name: {name}, monthlyCost: {price}}}")).collect();
        lab.apply(&pool("workers", &entries.join(", "), "max: 30, scaleDown: null")).await;
        lab.scaler.start().await?;
        lab.pool_reports("workers", "Ready").await;
        return Ok(None);
    };
    let mut command = Command::new(program);
    command.env_clear().envs(lab.offline_guard()).arg("--cloud-provider=clusterapi");
    command.arg(format!("--node-group-auto-discovery=clusterapi:namespace={NAMESPACE}"));
    rig::run_cluster_autoscaler(lab, command).await.map(Some)
}

async fn lone_pods(cluster: &ClusterApi) -> Result<String> {
    let (lab, mut random, mut samples) = (&cluster.lab, fastrand::Rng::with_seed(1), Vec::new());
    for index in 0..LONE_PODS {
        // Long enough for a pod to be alone, and uneven, so that it meets a polling loop at any point.
        sleep(Duration::from_millis(random.u64(3_000..13_000))).await;
        let name = format!("lone-{index}");
        lab.apply(&manifest::pod(&name, "1500m", "")).await;
        lab.running(&name, 1).await;
        let marked = marked_unschedulable(lab, &name).pop().context("no pod was marked")?;
        samples.push(first_count_after(lab, marked).context("no count was written")?.duration_since(marked));
    }
    Ok(median_and_worst(samples))
}

fn first_count_after(lab: &Lab, moment: Timestamp) -> Option<Timestamp> {
    let mut counts = lab.cluster.audit();
    counts.retain(|write| write.resource == "machinedeployments/scale" && write.succeeded() && write.at >= moment);
    counts.first().map(|write| write.at)
}

/// What a month costs once every pod runs.
async fn buy(bench: &Bench, contender: &Contender, spec: &Value) -> Result<f64> {
    let cluster = start(bench, &SIZES, spec).await?;
    let lab = &cluster.lab;
    for (app, replicas, cpu) in APPS {
        lab.apply(&manifest::deployment(app, replicas, cpu, "")).await;
    }
    let wanted: usize = APPS.iter().map(|(_, replicas, _)| replicas).sum();
    lab.eventually("every pod waits", async || marked_unschedulable(lab, "").len() == wanted).await;
    let _rival = start_autoscaler(&cluster, contender, &SIZES).await?;
    for (app, replicas, _) in APPS {
        lab.running(app, replicas).await;
    }
    let mut cost = 0;
    for (name, _, price) in SIZES {
        cost += cluster.replicas(name).await * price;
    }
    Ok(cost as f64)
}
