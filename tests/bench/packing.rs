//! What each autoscaler has bought by the time that the real scheduler has placed every pod.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use muster_lab::cluster::Write;
use muster_lab::hetzner::Catalog;
use muster_lab::{Json, Lab};
use serde_json::Value;

use crate::args::{Bench, Contender};
use crate::chart::{self, Costs};
use crate::crew::Crew;
use crate::rig::{Range, Rig};
use crate::table::{Table, median};
use crate::workloads::{self, Workload};

/// After ten minutes, either may begin to give servers back.
const LONGEST: Duration = Duration::from_secs(9 * 60);

/// What one run comes to.
struct Bought {
    monthly_cost: f64,
    /// Seconds from a node's being Ready to a pod's binding, in the median.
    binding: f64,
}

pub async fn measure(bench: &Bench, table: &mut Table) -> Result<()> {
    let mut rows = Vec::new();
    for Workload { name, objects } in workloads::chosen(bench)? {
        let what = format!("A month of what it buys for `{name}`, {} pods", replicas(&objects));
        let mut costs = Vec::new();
        for contender in &bench.contenders() {
            let once = async |_| buy_for(Rig::new(bench).await?, contender, &objects).await;
            // Cluster Autoscaler mostly waits for its next scan.
            let at_once = if matches!(contender, Contender::Muster) { 1 } else { 3 };
            let runs: Vec<_> = stream::iter(0..bench.runs).map(once).buffered(at_once).try_collect().await?;
            let each: Vec<_> = runs.iter().map(|run| run.monthly_cost).collect();
            let (cost, binding) = (median(each.clone()), median(runs.iter().map(|run| run.binding).collect()));
            let figure = format!("{cost:.0} EUR of {each:.0?}; a pod is bound {binding:.1} s after its node is Ready");
            table.note(contender, &what, "", figure);
            costs.push(cost);
        }
        if let [muster, cluster_autoscaler] = costs[..] {
            rows.push(Costs { workload: name, muster, cluster_autoscaler });
        }
    }
    if let Some(file) = &bench.chart {
        ensure!(!rows.is_empty(), "the chart has nothing to compare with: give --cluster-autoscaler");
        std::fs::write(file, chart::draw(&rows)).with_context(|| format!("cannot write {}", file.display()))?;
    }
    Ok(())
}

fn replicas(objects: &[Value]) -> usize {
    objects.iter().filter_map(|object| object["spec"]["replicas"].as_u64()).sum::<u64>() as usize
}

async fn buy_for(mut rig: Rig, contender: &Contender, objects: &[Value]) -> Result<Bought> {
    let (pools, workloads): (Vec<_>, Vec<_>) = objects.iter().partition(|object| object["kind"] == "NodePool");
    let hetzner = &pools.first().context("the workload has no NodePool")?["spec"]["hetzner"];
    for workload in &workloads {
        rig.lab.cluster.admin.apply(workload).await?;
    }
    let wanted = replicas(objects);
    rig.lab.eventually("every pod waits", async || waiting(&rig.lab).await == wanted).await;

    let (catalog, location) = (Catalog::default(), hetzner["locations"][0].text());
    let types = on_offer(&catalog, hetzner["serverTypes"].items(), location);
    let (crew, began) = (Crew::new(&rig.lab), Instant::now());
    rig.start(contender, &Range { location, has_network: false, ..Range::of(&types) }).await?;
    let lab = &rig.lab;
    while waiting(lab).await > 0 {
        ensure!(began.elapsed() < LONGEST, "{} pods are never placed", waiting(lab).await);
        crew.enlist(lab).await?;
        tokio::time::sleep(Duration::from_secs(2)).await;
    }
    let monthly_cost = lab.servers().iter().map(|server| server.price.monthly).sum();
    Ok(Bought { monthly_cost, binding: median_binding(lab).await })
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
    median(bindings.filter_map(wait).collect())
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
