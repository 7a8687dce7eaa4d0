//! The last plan in numbers.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError, atomic::AtomicU64},
    time::Duration,
};

use muster_model::{Cluster, Plan, Snapshot};
use muster_providers::hetzner::ApiUsage;
use muster_shared::resources::NodePool;
use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};

type Labels = Vec<(&'static str, String)>;
type Samples = BTreeMap<Labels, f64>;

pub const STUCK: &str = "the loop is stuck";

#[derive(Clone, Default)]
pub struct Metrics(Arc<Mutex<State>>);

/// Empty on a replica that stands by.
#[derive(Default)]
struct State {
    /// Name, help and samples.
    gauges: Vec<(&'static str, &'static str, Samples)>,
    /// Why the scaler cannot do its work.
    trouble: Option<String>,
    is_stuck: bool,
}

impl Metrics {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn note_plan(&self, snapshot: &Snapshot, plan: &Plan, took: Duration) {
        let cluster = snapshot.cluster;
        let costs = per_pool(cluster, |pool| Some(pool.status.as_ref()?.monthly_cost.as_f64()));
        let budgets = per_pool(cluster, |pool| Some(pool.spec.monthly_budget?.as_f64()));
        let mut state = self.state();
        state.trouble = snapshot.cloud.stale.clone().or_else(|| snapshot.cloud.locked_out.clone());
        state.gauges = vec![
            ("pool_ready", "Whether the pool can buy servers", conditions(cluster, "Ready")),
            ("pool_healthy", "Whether the pool needs no attention", conditions(cluster, "Healthy")),
            ("pool_monthly_cost", "The summed monthly net prices of the pool's servers", costs),
            ("pool_monthly_budget", "The pool's monthlyBudget", budgets),
            ("last_join_seconds", "From purchase to Ready, for the pool's newest server", last_joins(cluster)),
            ("machines", "Machines by the stage that their agent reports", machines(cluster)),
            ("waiting_pods", "Pods without a node", waiting_pods(plan)),
            ("decision_seconds", "How long the last plan took", [(Labels::new(), took.as_secs_f64())].into()),
        ];
    }

    pub fn note_trouble(&self, trouble: &str) {
        self.state().trouble = Some(trouble.into());
    }

    pub fn note_stuck(&self) {
        *self.state() = State { gauges: Vec::new(), trouble: Some(STUCK.into()), is_stuck: true };
    }

    pub fn forget(&self) {
        *self.state() = State::default();
    }

    pub fn trouble(&self) -> Option<String> {
        self.state().trouble.clone()
    }

    pub fn is_stuck(&self) -> bool {
        self.state().is_stuck
    }

    pub fn render(&self, usage: ApiUsage) -> String {
        let mut registry = Registry::with_prefix("muster");
        let left = usage.requests_left.map(|left| (Labels::new(), f64::from(left))).into_iter().collect();
        let budget = ("hetzner_requests_remaining", "What is left of the project's hourly requests", left);
        for (name, help, samples) in self.state().gauges.iter().chain([&budget]) {
            let family = Family::<Labels, Gauge<f64, AtomicU64>>::default();
            for (labels, value) in samples {
                family.get_or_create(labels).set(*value);
            }
            registry.register(*name, *help, family);
        }
        let (requests, errors) = (Counter::<u64>::default(), Family::<Labels, Counter>::default());
        requests.inc_by(usage.requests);
        for (code, count) in usage.errors {
            errors.get_or_create(&vec![("code", code)]).inc_by(count);
        }
        registry.register("hetzner_requests", "Requests sent to Hetzner", requests);
        registry.register("hetzner_errors", "Requests that failed, by Hetzner's code", errors);
        let mut text = String::new();
        // Writing to a string cannot fail.
        let _ = prometheus_client::encoding::text::encode(&mut text, &registry);
        text
    }
}

fn per_pool(cluster: &Cluster, value: impl Fn(&NodePool) -> Option<f64>) -> Samples {
    cluster.pools.iter().filter_map(|(name, pool)| Some((vec![("pool", name.clone())], value(pool)?))).collect()
}

fn conditions(cluster: &Cluster, type_: &str) -> Samples {
    let mut samples = Samples::new();
    for (name, pool) in &cluster.pools {
        let mut conditions = pool.status.iter().flat_map(|status| &status.conditions);
        if let Some(condition) = conditions.find(|condition| condition.type_ == type_) {
            let labels = vec![("pool", name.clone()), ("reason", condition.reason.clone())];
            samples.insert(labels, f64::from(condition.status == "True"));
        }
    }
    samples
}

fn last_joins(cluster: &Cluster) -> Samples {
    let mut machines: Vec<_> = cluster.machines.values().collect();
    machines.sort_by_key(|machine| &machine.spec.ready_at);
    let mut samples = Samples::new();
    for machine in machines {
        let was_bought = machine.spec.server.as_ref().is_some_and(|purchase| purchase.image.is_some());
        if was_bought
            && let Some(created) = &machine.metadata.creation_timestamp
            && let Some(ready) = &machine.spec.ready_at
        {
            samples.insert(vec![("pool", machine.spec.pool.clone())], ready.0.duration_since(created.0).as_secs_f64());
        }
    }
    samples
}

fn machines(cluster: &Cluster) -> Samples {
    counts(cluster.machines.values().map(|machine| {
        let stage = machine.stage().map_or("Unheard".into(), |stage| format!("{stage:?}"));
        vec![("pool", machine.spec.pool.clone()), ("stage", stage)]
    }))
}

fn waiting_pods(plan: &Plan) -> Samples {
    let pods = plan.unplaceable.iter().chain(&plan.provided_for);
    counts(pods.map(|pod| vec![("reason", pod.why.reason.as_str().into())]))
}

fn counts(items: impl Iterator<Item = Labels>) -> Samples {
    let mut counts = Samples::new();
    for labels in items {
        *counts.entry(labels).or_default() += 1.0;
    }
    counts
}
