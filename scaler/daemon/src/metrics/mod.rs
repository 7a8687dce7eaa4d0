//! The scaler in numbers, and what its probes answer.

mod gauges;

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError, atomic::AtomicU64},
    time::Duration,
};

use muster_model::{Plan, Snapshot};
use muster_providers::hetzner::ApiUsage;
use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};

use self::gauges::{Gauges, Labels};
use crate::{history::Costs, savings::Estimate};

pub const STUCK: &str = "the loop is stuck";

#[derive(Clone, Default)]
pub struct Metrics(Arc<Mutex<State>>);

/// Nearly empty on a replica that stands by.
#[derive(Default)]
struct State {
    of_plan: Gauges,
    of_costs: Gauges,
    of_leader: Gauges,
    /// Why the scaler cannot do its work.
    trouble: Option<String>,
    is_stuck: bool,
    stands_by: bool,
}

impl Metrics {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn note_plan(&self, snapshot: &Snapshot, plan: &Plan, took: Duration) {
        let mut state = self.state();
        state.trouble.clone_from(&snapshot.cloud.trouble);
        state.of_plan = gauges::of_plan(snapshot, plan, took);
    }

    pub fn note_costs(&self, costs: &Costs) {
        self.state().of_costs = gauges::of_costs(costs);
    }

    pub fn note_estimate(&self, estimate: &Estimate) {
        *self.state() = State { of_costs: gauges::of_estimate(estimate), ..State::default() };
    }

    pub fn note_leader(&self, identity: &str, leads: bool) {
        let sample = (vec![("identity", identity.into())], leads.into());
        let mut state = self.state();
        state.of_leader = vec![("leader", "Whether this replica leads", [sample].into())];
        state.stands_by = !leads;
    }

    /// The last plan's figures go too, or they would look healthy for as long as the trouble lasts.
    pub fn note_trouble(&self, trouble: &str) {
        let mut state = self.state();
        state.trouble = Some(trouble.into());
        (state.of_plan, state.of_costs) = Default::default();
    }

    pub fn note_stuck(&self) {
        *self.state() = State { trouble: Some(STUCK.into()), is_stuck: true, ..State::default() };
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
        let state = self.state();
        // A former leader asks Hetzner nothing, so what it last heard would stay for ever.
        let left = gauges::single(usage.requests_left.filter(|_| !state.stands_by).map(f64::from));
        let budget = ("hetzner_requests_remaining", "What is left of the project's hourly requests", left);
        for (name, help, samples) in
            state.of_leader.iter().chain(&state.of_plan).chain(&state.of_costs).chain([&budget])
        {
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

#[cfg(test)]
mod tests {
    use muster_model::Usage;
    use muster_shared::values::Money;

    use super::*;

    fn has(metrics: &Metrics, name: &str) -> bool {
        let text = metrics.render(ApiUsage { requests_left: Some(7), ..ApiUsage::default() });
        text.lines().any(|line| line.starts_with(name))
    }

    #[test]
    fn a_scaler_that_cannot_plan_shows_no_figures_of_its_last_plan() {
        let metrics = Metrics::default();
        metrics.state().of_plan = vec![("decision_seconds", "", gauges::single(Some(0.1)))];
        metrics.note_costs(&Costs { hourly: Usage::default(), month: Money::ZERO, projected: Money::ZERO });
        assert!(has(&metrics, "muster_decision_seconds") && has(&metrics, "muster_month_cost"));
        metrics.note_trouble("cannot watch pods");
        assert!(!has(&metrics, "muster_decision_seconds") && !has(&metrics, "muster_month_cost"));
    }

    #[test]
    fn a_former_leader_does_not_say_how_many_requests_are_left() {
        let metrics = Metrics::default();
        for leads in [true, false] {
            metrics.note_leader("first", leads);
            assert_eq!(has(&metrics, "muster_hetzner_requests_remaining"), leads);
        }
    }
}
