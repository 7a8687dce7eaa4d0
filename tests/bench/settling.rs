//! What a fleet with a past costs once Muster has nothing more to change, with the real scheduler placing the pods.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use muster_lab::hetzner::Catalog;
use muster_lab::{Json, Lab};
use serde_json::{Value, json};

use crate::args::{Bench, Contender};
use crate::crew::Crew;
use crate::packing::on_offer;
use crate::rig::{Range, Rig};
use crate::table::Table;
use crate::workloads::{self, Workload};

const LOOK_EVERY: Duration = Duration::from_millis(500);
/// Longer than the pause between two searches for cheaper servers.
const QUIET: Duration = Duration::from_secs(70);
const LONGEST: Duration = Duration::from_secs(30 * 60);

#[derive(Clone, Copy, Debug)]
enum History {
    /// The pods came three at a time.
    Grown,
    /// There were three times as many.
    AfterAPeak,
    /// Only the dedicated types could be had.
    AfterAStockOut,
}

/// A Deployment, and how many replicas it has in the end.
type App = (String, usize);

pub async fn measure(bench: &Bench, table: &mut Table) -> Result<()> {
    for Workload { name, objects } in workloads::chosen(bench)? {
        // Most of the time is spent waiting, so the three run side by side.
        let run = async |history| anyhow::Ok((history, settle(bench, &objects, history).await?));
        let histories = [History::Grown, History::AfterAPeak, History::AfterAStockOut];
        for (history, figure) in futures::future::try_join_all(histories.map(run)).await? {
            table.add_row(&format!("A month of `{name}`, {history:?}"), "", &figure);
        }
    }
    Ok(())
}

async fn settle(bench: &Bench, objects: &[Value], history: History) -> Result<String> {
    let mut rig = Rig::new(bench).await?;
    let pool = objects.iter().find(|object| object["kind"] == "NodePool").context("the workload has no NodePool")?;
    let hetzner = &pool["spec"]["hetzner"];
    let (catalog, location) = (Catalog::default(), hetzner["locations"][0].text());
    let types = on_offer(&catalog, hetzner["serverTypes"].items(), location);
    rig.start(&Contender::Muster, &Range { location, has_network: false, ..Range::of(&types) }).await?;
    let lab = &rig.lab;
    let crew = Crew::running_pods(lab);
    let change_pool = async |spec: Value| lab.patch("nodepools", "workers", json!({"spec": spec})).await;

    change_pool(json!({"scaleDown": {"maxAtOnce": 0}})).await;
    let apps = apply_without_replicas(lab, objects).await?;
    match history {
        History::Grown => grow(lab, &crew, &apps).await?,
        History::AfterAPeak => {
            run(lab, &crew, &apps.iter().map(|(app, replicas)| (app.clone(), 3 * replicas)).collect::<Vec<_>>()).await?
        }
        History::AfterAStockOut => drop(change_pool(json!({"hetzner": {"serverTypes": ["ccx*"]}})).await),
    }
    run(lab, &crew, &apps).await?;
    let (before, began) = (cost(lab), Instant::now());

    let scale_down = json!({"idleFor": "5s", "usePaidHour": false, "maxAtOnce": "50%"});
    change_pool(json!({"hetzner": {"serverTypes": types}, "scaleDown": scale_down})).await;
    let mut quiet_since = Instant::now();
    while quiet_since.elapsed() < QUIET {
        ensure!(began.elapsed() < LONGEST, "{history:?} does not settle");
        crew.enlist(lab).await?;
        let available = available(lab, &apps).await;
        for ((app, replicas), available) in apps.iter().zip(&available) {
            ensure!(available + 1 >= *replicas, "the budget of {app} is broken, with {available} of {replicas} pods");
        }
        if lab.list("machines").await.iter().any(is_changing) {
            quiet_since = Instant::now();
        }
        tokio::time::sleep(4 * LOOK_EVERY).await;
    }
    run(lab, &crew, &apps).await?;
    let evicted = lab.cluster.audit().iter().filter(|it| it.resource == "pods/eviction" && it.code == 201).count();
    let each = evicted as f64 / apps.iter().map(|(_, replicas)| *replicas as f64).sum::<f64>();
    let minutes = (began.elapsed() - QUIET).as_secs_f64() / 60.0;
    Ok(format!("{before:.0} → {:.0} EUR in {minutes:.1} minutes, {each:.1} evictions a pod", cost(lab)))
}

/// Each Deployment gets a budget of one pod.
async fn apply_without_replicas(lab: &Lab, objects: &[Value]) -> Result<Vec<App>> {
    let mut apps = Vec::new();
    for object in objects.iter().filter(|object| object["kind"] != "NodePool") {
        let mut object = object.clone();
        if let Some(replicas) = object["spec"]["replicas"].as_u64() {
            object["spec"]["replicas"] = json!(0);
            let spec = json!({"maxUnavailable": 1, "selector": object["spec"]["selector"]});
            let metadata = json!({"name": object.name()});
            let budget =
                json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": metadata, "spec": spec});
            lab.cluster.admin.apply(&budget).await?;
            apps.push((object.name().to_owned(), replicas as usize));
        }
        lab.cluster.admin.apply(&object).await?;
    }
    Ok(apps)
}

async fn grow(lab: &Lab, crew: &Crew, apps: &[App]) -> Result<()> {
    let mut arrivals: Vec<_> = apps.iter().enumerate().flat_map(|(index, (_, count))| vec![index; *count]).collect();
    fastrand::Rng::with_seed(1).shuffle(&mut arrivals);
    let mut so_far: Vec<_> = apps.iter().map(|(app, _)| (app.clone(), 0)).collect();
    for three in arrivals.chunks(3) {
        three.iter().for_each(|&index| so_far[index].1 += 1);
        run(lab, crew, &so_far).await?;
    }
    Ok(())
}

/// Scales each app, and waits until all of its pods run.
async fn run(lab: &Lab, crew: &Crew, apps: &[App]) -> Result<()> {
    let wanted: Vec<_> = apps.iter().map(|(_, replicas)| *replicas).collect();
    for ((app, replicas), present) in apps.iter().zip(available(lab, apps).await) {
        if present != *replicas {
            lab.scale(app, *replicas).await;
        }
    }
    let began = Instant::now();
    while available(lab, apps).await != wanted {
        ensure!(began.elapsed() < LONGEST, "some pods never run");
        crew.enlist(lab).await?;
        tokio::time::sleep(LOOK_EVERY).await;
    }
    Ok(())
}

/// By app: the pods that run on a server that exists.
async fn available(lab: &Lab, apps: &[App]) -> Vec<usize> {
    // Servers first: one that goes after this was still there for the pods that are then listed on it.
    let servers = lab.servers();
    let mut pods = lab.list("pods").await;
    let has_server = |pod: &Value| servers.iter().any(|server| server.name == pod.node());
    pods.retain(|pod| pod.is_ready() && pod["metadata"]["deletionTimestamp"].is_null() && has_server(pod));
    apps.iter().map(|(app, _)| pods.iter().filter(|pod| pod.label("app") == Some(app)).count()).collect()
}

fn is_changing(machine: &Value) -> bool {
    let spec = &machine["spec"];
    let timers = [&spec["removal"], &spec["unneededSince"], &spec["replaceableSince"], &spec["server"]["replaces"]];
    spec["readyAt"].is_null() || timers.iter().any(|field| !field.is_null())
}

fn cost(lab: &Lab) -> f64 {
    lab.servers().iter().map(|server| server.price.monthly).sum()
}
