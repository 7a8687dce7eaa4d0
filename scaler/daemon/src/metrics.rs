//! The last plan in numbers.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError, atomic::AtomicU64},
    time::Duration,
};

use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};

use crate::{
    hetzner::Standing,
    planner::Plan,
    snapshot::{HoldCause, Snapshot},
};

type Labels = Vec<(&'static str, String)>;
type Samples = BTreeMap<Labels, f64>;

#[derive(Clone, Default)]
pub struct Metrics(Arc<Mutex<Readings>>);

/// Empty on a replica that stands by.
#[derive(Default)]
struct Readings {
    /// Name, help and samples.
    gauges: Vec<(&'static str, &'static str, Samples)>,
    /// Why the scaler cannot do its work.
    trouble: Option<String>,
}

fn summed(samples: impl Iterator<Item = (Labels, f64)>) -> Samples {
    let mut sums = Samples::new();
    samples.for_each(|(labels, value)| *sums.entry(labels).or_default() += value);
    sums
}

impl Metrics {
    fn readings(&self) -> MutexGuard<'_, Readings> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn note_plan(&self, snapshot: &Snapshot, plan: &Plan, took: Duration) {
        let statuses = || snapshot.cluster.pools.iter().filter_map(|(name, pool)| Some((name, pool.status.as_ref()?)));
        let condition = |kind: &str| {
            summed(statuses().filter_map(|(name, status)| {
                let condition = status.conditions.iter().find(|condition| condition.type_ == kind)?;
                Some((
                    vec![("pool", name.clone()), ("reason", condition.reason.clone())],
                    f64::from(condition.status == "True"),
                ))
            }))
        };
        let costs = statuses().map(|(name, status)| (vec![("pool", name.clone())], status.monthly_cost.as_f64()));
        let machines = snapshot.cluster.machines.values().map(|machine| {
            let stage = machine.stage().map_or("Unheard".into(), |stage| format!("{stage:?}"));
            (vec![("pool", machine.spec.pool.clone()), ("stage", stage)], 1.0)
        });
        let waiting = plan
            .unplaceable
            .iter()
            .chain(&plan.provided_for)
            .map(|pod| (vec![("reason", pod.why.reason.as_str().into())], 1.0));
        let bought = snapshot
            .cluster
            .machines
            .values()
            .filter(|machine| machine.spec.server.as_ref().is_some_and(|purchase| purchase.image.is_some()));
        let mut joins: Vec<_> =
            bought.filter_map(|machine| Some((machine.spec.ready_at.as_ref()?.0, machine))).collect();
        joins.sort_by_key(|(ready, _)| *ready);
        let join_times = joins.into_iter().filter_map(|(ready, machine)| {
            let took = ready.duration_since(machine.metadata.creation_timestamp.as_ref()?.0);
            Some((vec![("pool", machine.spec.pool.clone())], took.as_secs_f64()))
        });
        let budgets = snapshot
            .cluster
            .pools
            .iter()
            .filter_map(|(name, pool)| Some((vec![("pool", name.clone())], pool.spec.monthly_budget?.as_f64())));
        let project = snapshot.cloud.project.as_ref();
        let refusal = project.and_then(|project| {
            project.holds.values().find(|hold| hold.cause == HoldCause::Token && project.token_in_doubt)
        });
        *self.readings() = Readings {
            gauges: vec![
                ("pool_ready", "Whether the pool can buy servers", condition("Ready")),
                ("pool_healthy", "Whether the pool needs no attention", condition("Healthy")),
                ("pool_monthly_cost", "The summed monthly net prices of the pool's servers", summed(costs)),
                ("pool_monthly_budget", "The pool's monthlyBudget", summed(budgets)),
                ("last_join_seconds", "From purchase to Ready, for the pool's newest server", join_times.collect()),
                ("machines", "Machines by the stage that their agent reports", summed(machines)),
                ("waiting_pods", "Pods without a node", summed(waiting)),
                ("decision_seconds", "How long the last plan took", [(Labels::new(), took.as_secs_f64())].into()),
            ],
            trouble: project.and_then(|project| project.stale.clone()).or(refusal.map(|hold| hold.detail.clone())),
        };
    }

    pub fn note_trouble(&self, trouble: &str) {
        self.readings().trouble = Some(trouble.into());
    }

    pub fn forget(&self) {
        *self.readings() = Readings::default();
    }

    pub fn trouble(&self) -> Option<String> {
        self.readings().trouble.clone()
    }

    pub fn render(&self, standing: Standing) -> String {
        let mut registry = Registry::with_prefix("muster");
        let left = standing.requests_left.map(|left| (Labels::new(), f64::from(left))).into_iter().collect();
        let budget = ("hetzner_requests_remaining", "What is left of the project's hourly requests", left);
        for (name, help, samples) in self.readings().gauges.iter().chain([&budget]) {
            let family = Family::<Labels, Gauge<f64, AtomicU64>>::default();
            for (labels, value) in samples {
                family.get_or_create(labels).set(*value);
            }
            registry.register(*name, *help, family);
        }
        let (requests, errors) = (Counter::<u64>::default(), Family::<Labels, Counter>::default());
        requests.inc_by(standing.requests);
        for (code, count) in standing.errors {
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
