//! What each autoscaler has bought by the time that the real scheduler has placed every pod.

use std::collections::HashMap;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use muster_lab::cluster::Write;
use muster_lab::hetzner::Catalog;
use muster_lab::{Json, Lab};
use serde_json::Value;

use crate::args::{Bench, Contender};
use crate::crew::Crew;
use crate::rig::{Range, Rig};
use crate::table::Table;

/// After ten minutes, either may begin to give servers back.
const LONGEST: Duration = Duration::from_secs(9 * 60);

pub async fn measure(bench: &Bench, table: &mut Table) -> Result<()> {
    for file in &bench.workloads {
        let objects = read(file).with_context(|| format!("{} is not a JSON List", file.display()))?;
        let what = format!("A month of what it buys for `{}`", file.file_stem().unwrap_or_default().display());
        for contender in &bench.contenders() {
            table.note(contender, &what, "", buy_for(Rig::new(bench).await?, contender, &objects).await?);
        }
    }
    Ok(())
}

pub fn read(file: &Path) -> Result<Vec<Value>> {
    let mut list: Value = serde_json::from_slice(&std::fs::read(file)?)?;
    Ok(serde_json::from_value(list["items"].take())?)
}

async fn buy_for(mut rig: Rig, contender: &Contender, objects: &[Value]) -> Result<String> {
    let (pools, workloads): (Vec<_>, Vec<_>) = objects.iter().partition(|object| object["kind"] == "NodePool");
    let hetzner = &pools.first().context("the workload has no NodePool")?["spec"]["hetzner"];
    for workload in &workloads {
        rig.lab.cluster.admin.apply(workload).await?;
    }
    let wanted = workloads.iter().filter_map(|workload| workload["spec"]["replicas"].as_u64()).sum::<u64>() as usize;
    rig.lab.eventually("every pod waits", async || waiting(&rig.lab).await == wanted).await;

    let (catalog, location) = (Catalog::default(), hetzner["locations"][0].text());
    let types = on_offer(&catalog, hetzner["serverTypes"].items(), location);
    let (crew, began) = (Crew::new(&rig.lab), Instant::now());
    rig.start(contender, &Range { location, has_network: false, ..Range::of(&types) }).await?;
    let lab = &rig.lab;
    while waiting(lab).await > 0 && began.elapsed() < LONGEST {
        crew.enlist(lab).await?;
        tokio::time::sleep(Duration::from_secs(2)).await;
    }
    let cost: f64 = lab.servers().iter().map(|server| server.price.monthly).sum();
    Ok(match waiting(lab).await {
        0 => format!("{cost:.0} EUR; a pod is bound {:.1} s after its node is Ready", median_binding(lab).await),
        left => format!("{cost:.0} EUR, and {left} pods still wait"),
    })
}

/// In seconds, by the audit log.
async fn median_binding(lab: &Lab) -> f64 {
    let audit = lab.cluster.audit();
    let mut registered = HashMap::new();
    for write in audit.iter().filter(|write| write.resource == "nodes/status") {
        registered.entry(write.name.as_str()).or_insert(write.at);
    }
    let pods = lab.list("pods").await;
    let replicas = pods.iter().filter(|pod| pod["metadata"]["ownerReferences"][0]["kind"] == "ReplicaSet");
    let nodes: HashMap<_, _> = replicas.map(|pod| (pod.name(), pod.node())).collect();
    let bindings = audit.iter().filter(|write| write.resource == "pods/binding" && write.code == 201);
    let wait =
        |write: &Write| Some(write.at.duration_since(*registered.get(nodes.get(write.name.as_str())?)?).as_secs_f64());
    let mut waits: Vec<_> = bindings.filter_map(wait).collect();
    waits.sort_by(f64::total_cmp);
    waits.get(waits.len() / 2).copied().unwrap_or(f64::NAN)
}

/// The Deployments' pods that the scheduler has tried and not placed.
async fn waiting(lab: &Lab) -> usize {
    let is_replica = |pod: &&Value| pod["metadata"]["ownerReferences"][0]["kind"] == "ReplicaSet";
    let pods = lab.list("pods?fieldSelector=spec.nodeName=").await;
    pods.iter().filter(is_replica).filter(|pod| pod["status"]["conditions"].is_array()).count()
}

pub fn on_offer<'c>(catalog: &'c Catalog, patterns: &[Value], location: &str) -> Vec<&'c str> {
    let is_named = |name: &str| patterns.iter().any(|it| wildmatch::WildMatch::new(it.text()).matches(name));
    let is_sold_there = |listed: &&Value| listed["locations"].items().iter().any(|it| it["name"] == location);
    catalog.server_types.iter().filter(is_sold_there).map(Json::name).filter(|name| is_named(name)).collect()
}
