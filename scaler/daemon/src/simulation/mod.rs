//! The fast twin of `make chaos`: seeded runs of a small cluster under every kind of fault, on a simulated clock.
//!
//! `MUSTER_SIMULATION_SEEDS=17..18` runs other seeds. No token or log exists here, so whether a secret
//! can leak is for the lab to check.

mod cloud;
mod kubernetes;
mod scaler;

use std::{collections::BTreeSet, ops::Range};

use fastrand::Rng;
use jiff::Timestamp;
use k8s_openapi::{api::policy::v1::PodDisruptionBudget, apimachinery::pkg::apis::meta::v1::Time};
use muster_cases::{Case, yaml};
use muster_shared::{
    keys,
    resources::Labels,
    values::{Money, NameOrId, Period},
};

use self::{
    cloud::{Cloud, Metal, SUBNET},
    kubernetes::{App, GUARDED},
    scaler::Flight,
};
use crate::{
    planner::Act,
    project::Tracker,
    snapshot::{Owner, Power, Project, Snapshot},
};

const STORMY_TICKS: usize = 24;
const TICK: Period = Period::seconds(20);
/// Long enough for the pause after failed joins, and for the cap on purchases, to end.
const CALM_AT_MOST: Period = Period::minutes(150);
const MEMBER: &str = "first";

struct Run {
    random: Rng,
    now: Timestamp,
    /// Its cluster is also the truth.
    snapshot: Snapshot,
    tracker: Tracker,
    flights: Vec<Flight>,
    cloud: Cloud,
    apps: Vec<App>,
    /// The machines whose tickets the API server would accept.
    ticket_holders: BTreeSet<String>,
    deletions: usize,
}

fn cluster_at_rest() -> (Case, Vec<App>) {
    let mut case = Case::default();
    case.snapshot.cloud.catalog.server_types.retain(|listed| ["cx23", "cx33"].contains(&listed.name.as_str()));
    let rules = "scaleDown: {idleFor: 1m, maxAtOnce: 2}, repair: {notReadyFor: 1m, afterReset: 1m}";
    case.pool("a", &format!("max: 5, monthlyBudget: 40, hetzner: {{locations: [fsn1, nbg1], spread: true}}, {rules}"));
    case.pool("b", &format!("max: 3, members: [{{name: {MEMBER}}}], hetzner: {{subnet: {SUBNET}}}, {rules}"));
    case.add::<PodDisruptionBudget>(yaml(&format!(
        "metadata: {{name: guard, namespace: default}}, spec: {{selector: {{matchLabels: {{app: {GUARDED}}}}}}}"
    )));
    let apps = [("web", "900m", "a"), (GUARDED, "1500m", "b")].map(|(name, cpu, pool)| {
        case.pods(name, 1, cpu, &format!("spec: {{nodeSelector: {{{}: {pool}}}}}", keys::POOL));
        App { name, template: case.snapshot.cluster.pods.pop_first().unwrap().1, replicas: 1 }
    });
    let settings = &mut case.snapshot.settings;
    (settings.join_deadline, settings.drain_timeout) = (Period::minutes(4), Period::minutes(2));
    settings.server_url = Some("https://10.0.0.2:6443".into());
    settings.network = Some(NameOrId("private".into()));
    let owner = Owner { cluster_name: "one".into(), cluster_uid: "ours".into() };
    case.snapshot.cloud.project = Some(Project { owner, ..Project::default() });
    (case, apps.into())
}

fn is_ours(metal: &Metal) -> bool {
    metal.server.labels.get(keys::CLUSTER_UID).is_some_and(|uid| uid == "ours")
}

impl Run {
    fn new(seed: u64, (case, apps): (Case, Vec<App>)) -> Self {
        // The pauses after a failure are drawn from the thread's own generator.
        fastrand::seed(seed);
        let (mut random, Case { snapshot, now }) = (Rng::with_seed(seed), case);
        let cloud = Cloud::new(random.u64(..), now, snapshot.cloud.catalog.clone());
        // Another cluster of the same name, which may even have a server with our member's.
        let twin = [(keys::CLUSTER, "one"), (keys::CLUSTER_UID, "theirs"), (keys::POOL, "a"), (keys::MACHINE_UID, "1")];
        let labels: Labels = twin.map(|(key, value)| (key.into(), value.into())).into();
        cloud.state().add(if random.bool() { MEMBER } else { "other" }, "cx23", "fsn1", labels);
        let mut run = Self {
            random,
            now,
            snapshot,
            tracker: Tracker::default(),
            flights: Vec::new(),
            cloud,
            apps,
            ticket_holders: BTreeSet::new(),
            deletions: 0,
        };
        run.kill_scaler();
        run
    }

    fn tick(&mut self, period: Period) {
        self.now = period.after(self.now);
        self.cloud.state().now = self.now;
        let cluster = &mut self.snapshot.cluster;
        kubernetes::run_kubelets(cluster, &mut self.cloud.state(), &self.ticket_holders, self.now);
        kubernetes::run_agents(cluster, &mut self.random, self.now);
        kubernetes::run_controllers(cluster, &self.apps, &mut self.random, self.now);
        self.run_scaler();
    }

    fn mishap(&mut self) {
        let cloud = self.cloud.clone();
        let (mut cloud, cluster) = (cloud.state(), &mut self.snapshot.cluster);
        let ours: Vec<_> =
            cloud.servers.values().filter(|metal| is_ours(metal)).map(|metal| metal.server.clone()).collect();
        let victim = self.random.choice(ours);
        let joined = victim.clone().filter(|server| cluster.nodes.contains_key(&server.name));
        let lacks_node = cluster
            .machines
            .iter()
            .any(|(name, machine)| machine.spec.joined_at.is_some() && !cluster.nodes.contains_key(name));
        match (self.random.u8(..20), victim, joined) {
            (0..4, ..) => self.apps[0].replicas = self.random.usize(0..9),
            (4, ..) => self.apps[1].replicas = self.random.usize(0..3),
            (5, ..) => cloud.sold_out = self.random.choose_multiple(["fsn1".to_owned(), "nbg1".into()], 1),
            (6, Some(server), _) => cloud.remove(server.id),
            (7, _, Some(server)) => cloud.servers.get_mut(&server.id).unwrap().hung = true,
            (8, _, Some(server)) if cluster.machines[&server.name].spec.removal.is_none() => {
                cloud.servers.get_mut(&server.id).unwrap().server.power = Power::Off;
            }
            (9, Some(server), _) => {
                let machine = cluster.machines.get_mut(&server.name).unwrap();
                machine.metadata.deletion_timestamp.get_or_insert(Time(self.now));
            }
            // Several missing Nodes would rightly wait for a person.
            (10, _, Some(server)) if server.name.starts_with("a-") && !lacks_node => {
                drop(cluster.nodes.remove(&server.name))
            }
            (11, ..) => {
                drop(cloud);
                self.kill_scaler();
            }
            _ => {}
        }
    }

    /// Judges the last request by the cloud's own record and by the cluster, not by what the scaler believes.
    fn check(&mut self) {
        let (mut cloud, cluster) = (self.cloud.state(), &self.snapshot.cluster);
        for (name, pool) in &cluster.pools {
            let servers =
                cloud.servers.values().filter(|metal| is_ours(metal) && metal.server.labels[keys::POOL] == *name);
            let costs: Vec<_> = servers.map(|metal| cloud.catalog.price_of(&metal.server)).collect();
            assert!(costs.len() <= pool.spec.max.unwrap().get(), "pool {name} is over its max");
            assert!(
                pool.spec.monthly_budget.is_none_or(|budget| costs.into_iter().sum::<Money>() <= budget),
                "pool {name} is over its budget"
            );
        }
        for (metal, act) in cloud.acts.drain(..) {
            let name = &metal.server.name;
            assert!(is_ours(&metal), "{act:?} was done to the foreign server {name}");
            if !matches!(act, Act::Delete { .. } | Act::PowerOff) {
                continue;
            }
            self.deletions += 1;
            let mut pods = cluster.pods.values().filter(|pod| pod.node() == Some(name));
            assert!(pods.all(|pod| pod.stops_by.is_some()), "{name} was deleted under a pod that had not been evicted");
            let machine = &cluster.machines[name];
            let is_kept =
                machine.spec.joined_at.is_some() && (machine.spec.member.is_some() || metal.server.power == Power::Off);
            assert!(
                !is_kept || machine.metadata.deletion_timestamp.is_some(),
                "{name} is a member or was powered off, and nobody asked"
            );
        }
    }

    /// People undo what they did, and whatever hung servers that repair leaves alone passes.
    fn calm_down(&mut self) {
        let mut cloud = self.cloud.state();
        (cloud.trouble, cloud.sold_out) = (0.0, Vec::new());
        let (cluster, mut hung) = (&self.snapshot.cluster, 0);
        let has_joined = |name: &String| {
            cluster.nodes.contains_key(name)
                || cluster.machines.get(name).is_some_and(|machine| machine.spec.joined_at.is_some())
        };
        for metal in cloud.servers.values_mut().filter(|metal| has_joined(&metal.server.name)) {
            hung += usize::from(metal.hung);
            metal.hung &= hung == 1 && metal.server.name.starts_with("a-");
            metal.server.power = Power::On;
        }
    }

    fn is_at_peace(&self) -> bool {
        let (cloud, cluster) = (self.cloud.state(), &self.snapshot.cluster);
        let mut servers: Vec<_> =
            cloud.servers.values().filter(|metal| is_ours(metal)).map(|metal| &metal.server.name).collect();
        servers.sort();
        self.flights.is_empty()
            && self.apps.iter().all(|app| kubernetes::running(cluster, app.name) == app.replicas)
            && servers.iter().copied().eq(cluster.machines.keys())
            && servers.iter().copied().eq(cluster.nodes.keys())
            && cluster.nodes.values().all(|node| node.ready)
            && cluster.machines.values().all(|machine| machine.spec.removal.is_none())
            && cluster.machines.values().filter(|machine| machine.spec.member.is_some()).count() == 1
    }

    fn play(&mut self) {
        let trouble = self.random.f64() * 0.15;
        self.cloud.state().trouble = trouble;
        for _ in 0..STORMY_TICKS {
            self.mishap();
            self.tick(TICK);
        }
        self.calm_down();
        let calm_since = self.now;
        while !self.is_at_peace() {
            let calm_for = Period::between(calm_since, self.now);
            let plan = || serde_json::json!(crate::planner::plan(&self.snapshot, self.now));
            assert!(calm_for < CALM_AT_MOST, "no peace: {}", plan());
            self.tick(if calm_for < Period::minutes(15) { Period::seconds(39) } else { Period::minutes(3) });
        }
    }
}

fn play(default: Range<u64>) {
    let chosen = std::env::var("MUSTER_SIMULATION_SEEDS").ok().and_then(|text| {
        let (from, to) = text.split_once("..")?;
        Some(from.parse().ok()?..to.parse().ok()?)
    });
    let (seeds, (case, apps), mut deletions) = (chosen.unwrap_or(default), cluster_at_rest(), 0);
    let mut failed = Vec::new();
    for seed in seeds.clone() {
        let mut run = Run::new(seed, (case.clone(), apps.clone()));
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| run.play()));
        failed.extend(outcome.is_err().then_some(seed));
        deletions += run.deletions;
    }
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
    assert!(deletions >= seeds.count() / 2, "the runs are too quiet to prove anything");
}

// Two tests, so that they share the cores.
#[test]
fn the_first_500_storms_leak_and_lose_nothing() {
    play(0..500);
}

#[test]
fn the_second_500_storms_leak_and_lose_nothing() {
    play(500..1000);
}
