//! What a day costs, and how long pods wait, with the real planner on a simulated clock.

use std::collections::BTreeMap;

use fastrand::Rng;
use jiff::Timestamp;
use muster_cases::{CATALOG, Case};
use muster_model::{Binding, Cluster, Source};
use muster_shared::{resources::NodePool, values::Period};
use serde_json::{Value, json};

use super::{
    bounds::{self, hourly_price},
    pods::waiting_pod,
    traffic::{self, DAY, HOUR, LOCATION, Stay, TYPES, Visit},
};

const TICK: u64 = 10;
/// The running scaler's longest pause between two searches for cheaper servers.
const SEARCH_EVERY: u64 = 60;
/// From the order to a Ready Node.
const BOOT: Period = Period::seconds(60);
const DAYS: u64 = 5;

/// The mean of some days.
#[derive(Default)]
struct Outcome {
    bill: f64,
    /// Seconds, from a pod's arrival until it first runs.
    mean_wait: f64,
    /// Pods that never ran, though they were wanted for ten minutes.
    starved: usize,
}

pub fn measure() {
    type Traffic = fn(&mut Rng) -> Vec<Visit>;
    for (name, traffic) in [("bursty CI jobs", traffic::ci_jobs as Traffic), ("web traffic", traffic::web_replicas)] {
        let days: Vec<_> = (0..DAYS).map(|seed| traffic(&mut Rng::with_seed(seed))).collect();
        let own = replay(&days, &TYPES, &json!({}));
        assert_eq!(own.starved, 0, "pods never ran");
        let idle_rule = json!({"idleFor": "10m", "usePaidHour": false});
        let plain = TYPES.map(|server_type| (server_type, replay(&days, &[server_type], &idle_rule)));
        let serving = plain.iter().filter(|(_, outcome)| outcome.starved == 0);
        let (best_type, plain) = serving.min_by(|(_, a), (_, b)| a.bill.total_cmp(&b.bill)).unwrap();
        let currency = &CATALOG.pricing.currency;
        let text = |outcome: &Outcome| format!("{:.2} {currency}, {:.1} s", outcome.bill, outcome.mean_wait);
        println!("A day of {name}: the bill, and a pod's mean wait\t\t{}", text(&own));
        println!("… with the best single type, {best_type}, removed after 10 idle minutes\t\t{}", text(plain));
        println!("… the one against the other\t≤ 0.85\t{:.2}", own.bill / plain.bill);
        // What a guess at the demand to come could gain, since larger types cost less for each core.
        let larger = replay(&days, &TYPES[1..], &json!({}));
        println!("… Muster without {}\t\t{}", TYPES[0], text(&larger));
        let hasty = replay(&days, &TYPES, &json!({"idleFor": "1m"}));
        println!("… Muster with `idleFor: 1m`\t\t{}", text(&hasty));
        let mean = |bound: fn(&[Visit]) -> f64| days.iter().map(|day| bound(day)).sum::<f64>() / DAYS as f64;
        println!("… the bound that pays by started hours\t\t{:.2} {currency}", mean(bounds::by_started_hours));
        println!("… the bound that pays by the second\t\t{:.2} {currency}", mean(bounds::by_the_second));
    }
}

fn replay(days: &[Vec<Visit>], types: &[&str], scale_down: &Value) -> Outcome {
    let (mut outcome, share) = (Outcome::default(), 1.0 / days.len() as f64);
    for visits in days {
        let mut case = Case::default();
        case.source = Source::Watches { complete_since: case.now };
        let hetzner = json!({"serverTypes": types, "locations": [LOCATION]});
        let spec = json!({"max": 100, "hetzner": hetzner, "scaleDown": scale_down});
        case.add::<NodePool>(json!({"metadata": {"name": "workers"}, "spec": spec}));
        let mut day = Day {
            case,
            visits,
            present: BTreeMap::new(),
            started: BTreeMap::new(),
            bill: 0.0,
            deadline: None,
            search_is_due: true,
        };
        (0..DAY).step_by(TICK as usize).for_each(|second| day.tick(second));
        day.case.machine_names().iter().for_each(|name| day.pay_for(name));

        let waits = day.started.iter().map(|(&visit, started)| (started - visits[visit].arrives) as f64);
        let unserved = (0..visits.len()).filter(|visit| !day.started.contains_key(visit));
        outcome.starved += unserved.filter(|&visit| visits[visit].seconds() >= 600).count();
        outcome.mean_wait += share * waits.sum::<f64>() / day.started.len() as f64;
        outcome.bill += share * day.bill;
    }
    outcome
}

struct Day<'v> {
    case: Case,
    visits: &'v [Visit],
    /// By pod: its visit.
    present: BTreeMap<String, usize>,
    /// By visit: when it first ran.
    started: BTreeMap<usize, u64>,
    bill: f64,
    /// When the next plan is due without news.
    deadline: Option<Timestamp>,
    search_is_due: bool,
}

impl Day<'_> {
    fn tick(&mut self, second: u64) {
        self.case.now = Period::seconds(TICK).after(self.case.now);
        let before = self.whereabouts();
        self.case.boot_after(BOOT);
        self.come_and_go(second);
        self.schedule(second);

        // Like the running scaler, it plans and searches only when that could lead to something new.
        let has_news = self.whereabouts() != before || self.deadline.is_some_and(|at| at <= self.case.now);
        self.search_is_due |= has_news;
        let searches = self.search_is_due && second.is_multiple_of(SEARCH_EVERY);
        if !has_news && !searches {
            return;
        }
        self.search_is_due &= !searches;
        self.case.memory.has_just_searched = !searches;
        let plan = self.case.plan();
        self.case.memory.last_saving.clone_from(&plan.saving);
        let has_written = !(plan.create.is_empty() && plan.steps.is_empty() && plan.remove.is_empty());
        self.deadline = if has_written { Some(self.case.now) } else { plan.deadline };
        self.case.write(&plan);
        for remove in &plan.remove {
            self.pay_for(&remove.machine);
            self.case.remove(&remove.machine);
        }
    }

    /// How many nodes there are, and each visit with whether it has one.
    fn whereabouts(&self) -> (usize, Vec<(usize, bool)>) {
        let cluster = &self.case.cluster;
        let pods = self.present.iter().map(|(name, &visit)| (visit, cluster.pods[name].node().is_some()));
        (cluster.nodes.len(), pods.collect())
    }

    fn come_and_go(&mut self, second: u64) {
        let cluster = &mut self.case.cluster;
        for (index, visit) in self.visits.iter().enumerate().filter(|(_, visit)| visit.arrives == second) {
            let name = format!("pod-{index}");
            let owner = if let Stay::For(_) = visit.stay { ("Job", name.as_str()) } else { ("ReplicaSet", "web") };
            cluster.apply(waiting_pod(&name, owner, visit.size, json!({})), self.case.now);
            self.present.insert(format!("default/{name}"), index);
        }
        self.present.retain(|_, visit| match self.visits[*visit].stay {
            Stay::For(seconds) => self.started.get(visit).is_none_or(|started| second < started + seconds),
            Stay::Until(end) => second < end,
        });
        cluster.pods.retain(|name, _| self.present.contains_key(name));
    }

    fn schedule(&mut self, second: u64) {
        let cluster = &mut self.case.cluster;
        for (name, &visit) in &self.present {
            if let Some(node) = cluster.pods[name].node().is_none().then(|| emptiest_node(cluster, name)).flatten() {
                cluster.pods.get_mut(name).unwrap().binding = Binding::Bound(node.into());
                self.started.entry(visit).or_insert(second);
            }
        }
    }

    /// Every started hour counts in full.
    fn pay_for(&mut self, name: &str) {
        let machine = &self.case.cluster.machines[name];
        let lifetime = Period::between(machine.metadata.creation_timestamp.as_ref().unwrap().0, self.case.now);
        let hours = lifetime.0.as_secs() / HOUR + 1;
        self.bill += hours as f64 * hourly_price(&machine.spec.server.as_ref().unwrap().server_type);
    }
}

/// As kube-scheduler chooses by default, whatever the planner had in mind.
fn emptiest_node(cluster: &Cluster, pod: &str) -> Option<String> {
    let free_shares = cluster.nodes.iter().filter_map(|(name, node)| {
        let (mut free, all) = (node.allocatable.clone(), &node.allocatable);
        let residents = cluster.pods.values().filter(|other| other.node() == Some(name));
        residents.chain([&cluster.pods[pod]]).for_each(|pod| free.subtract(&pod.needs.requests));
        (free.cpu >= 0 && free.memory >= 0).then(|| (free.cpu * 100 / all.cpu + free.memory * 100 / all.memory, name))
    });
    free_shares.max().map(|(_, name)| name.clone())
}
