//! `muster-lab demo`: a Deployment grows and shrinks, and Muster follows it.

use std::collections::HashSet;
use std::time::Instant;

use anyhow::{Result, ensure};
use muster_lab::cluster::Write;
use muster_lab::{Json, Lab, manifest};

const POOL: &str = "
max: 5
hetzner: {serverTypes: [cx23, cx33, cax11, cpx22], locations: [fsn1, nbg1]}
scaleDown: {idleFor: 3s}";

pub async fn run() -> Result<()> {
    println!("Starting etcd, the API server, the scheduler, the controller manager and muster, all real.");
    println!("Hetzner, booting and k3s are simulated, so nothing is bought and no container runs.");
    let lab = Lab::options().try_start().await?;
    let mut narrator = Narrator { lab: &lab, start: Instant::now(), told: HashSet::new(), pods: String::new() };

    println!("\n1. A pool may buy cx23, cx33, cax11 and cpx22. A Deployment asks for 10 pods of 900m CPU.");
    lab.try_apply(&(manifest::pool("workers", POOL) + &manifest::deployment("web", 10, "900m", ""))).await?;
    narrator.follow(async { (lab.running("web", 10).await, lab.settled("workers", lab.servers().len()).await) }).await;
    narrator.show("nodepools").await;
    narrator.show("machines").await;

    println!("\n2. The Deployment shrinks to 3 pods, which fit on one server.");
    lab.scale("web", 3).await;
    narrator.follow(async { (lab.settled("workers", 1).await, lab.running("web", 3).await) }).await;
    narrator.show("machines").await;

    println!("\n3. The Deployment shrinks to nothing.");
    lab.scale("web", 0).await;
    narrator.follow(lab.nothing_left()).await;

    let returned = lab.hetzner.deleted();
    let has_told = |subject: &str, line: &str| narrator.told.contains(&(subject.to_owned(), line.to_owned()));
    for server in &returned {
        for step in ["agent: Ready", "drained"] {
            ensure!(has_told(&server.name, step), "{} went without the step {step:?}\n{}", server.name, lab.logs());
        }
    }
    let bill: f64 = returned.iter().map(|server| server.billed()).sum();
    println!("\nNo server, Node, Machine or ticket is left. {} servers would have cost {bill:.4} EUR.", returned.len());
    Ok(())
}

/// Tells what happens, from the records of the API server and of the simulated Hetzner.
struct Narrator<'a> {
    lab: &'a Lab,
    start: Instant,
    /// What has been said about each machine.
    told: HashSet<(String, String)>,
    /// What was last said about the pods.
    pods: String,
}

impl Narrator<'_> {
    async fn follow(&mut self, goal: impl Future) {
        let narration = async {
            loop {
                self.catch_up().await;
                tokio::time::sleep(std::time::Duration::from_millis(200)).await;
            }
        };
        tokio::select! { _ = goal => {}, () = narration => {} }
        self.catch_up().await;
    }

    async fn catch_up(&mut self) {
        let pods = self.lab.pods("web").await;
        let mut news: Vec<_> =
            self.lab.cluster.audit().iter().filter(|it| it.succeeded()).filter_map(describe).collect();
        for server in self.lab.servers().into_iter().chain(self.lab.hetzner.deleted()) {
            let (kind, place, price) = (&server.server_type, server.location.name, server.price.monthly);
            news.push((
                server.created,
                server.name.clone(),
                format!("ordered: {kind} in {place}, {price:.2} EUR a month"),
            ));
            news.extend(server.deleted.map(|at| (at, server.name, "server deleted".to_owned())));
        }
        news.sort_by_key(|(at, ..)| *at);
        for (_, subject, line) in news {
            if self.told.insert((subject.clone(), line.clone())) {
                self.say(&subject, &line);
            }
        }
        let running = pods.iter().filter(|pod| pod.is_ready() && !pod.is_deleting()).count();
        let waiting = pods.iter().filter(|pod| pod.node().is_empty()).count();
        let line = format!("{running} running, {waiting} waiting");
        if self.pods != line {
            self.say("pods", &line);
            self.pods = line;
        }
    }

    fn say(&self, subject: &str, line: &str) {
        println!("{:7.1}s  {subject:<16} {line}", self.start.elapsed().as_secs_f64());
    }

    async fn show(&self, plural: &str) {
        println!("\n   $ kubectl get {plural}");
        self.lab.kubectl(&["get", plural]).await.stdout.lines().for_each(|line| println!("   {line}"));
    }
}

fn describe(write: &Write) -> Option<(jiff::Timestamp, String, String)> {
    let line = match (write.verb.as_str(), write.resource.as_str()) {
        (_, "machines/status") => format!("agent: {}", write.body.reported_stage()?),
        (_, "machines") if write.body["spec"]["removal"]["drainedAt"].is_string() => "drained".to_owned(),
        (_, "machines") => format!("to be removed: {}", write.body["spec"]["removal"]["reason"].as_str()?),
        ("delete", "nodes") => "Node deleted".to_owned(),
        (_, "pods/eviction") => {
            let node = write.user.strip_prefix("system:node:")?;
            return Some((write.at, node.to_owned(), format!("agent: evicted {}", write.name)));
        }
        _ => return None,
    };
    Some((write.at, write.name.clone(), line))
}
