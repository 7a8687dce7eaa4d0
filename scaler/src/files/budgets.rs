//! What the disruption controller would say of a budget that has no status.

use std::collections::HashMap;

use k8s_openapi::{api::policy::v1 as policy, apimachinery::pkg::util::intstr::IntOrString};
use muster_model::{Budgets, Cluster, DisruptionBudget, Table};
use serde_json::json;

#[derive(Clone, Copy, Default)]
struct Covered {
    all: usize,
    healthy: usize,
}

pub fn fill_status(budgets: &mut Table<policy::PodDisruptionBudget>, cluster: &Cluster) {
    // `kubectl create --dry-run` prints a status of zeros, which the API server would discard.
    let zeros = json!({"currentHealthy": 0, "desiredHealthy": 0, "disruptionsAllowed": 0, "expectedPods": 0});
    for budget in budgets.values_mut().filter(|budget| budget.metadata.uid.is_none()) {
        budget.status.take_if(|status| json!(status) == zeros);
    }
    let without_status = budgets.iter().filter(|(_, budget)| budget.status.is_none());
    let without_status = without_status.map(|(key, budget)| (key.clone(), DisruptionBudget::new(budget))).collect();
    let index = Budgets::new(&without_status);
    let mut by_budget = HashMap::<_, Covered>::new();
    for pod in cluster.pods.values() {
        for key in index.all_of(pod) {
            let covered = by_budget.entry(key).or_default();
            covered.all += 1;
            covered.healthy += usize::from(pod.node().is_some() && pod.ready && pod.stops_by.is_none());
        }
    }
    for (key, budget) in budgets.iter_mut().filter(|(_, budget)| budget.status.is_none()) {
        let Some(spec) = &budget.spec else { continue };
        let Covered { all, healthy } = by_budget.get(key.as_str()).copied().unwrap_or_default();
        // A budget that cannot be read allows nothing.
        let desired = required(spec, all);
        let allowed = desired.map_or(0, |desired| healthy.saturating_sub(desired));
        let status = json!({
            "disruptionsAllowed": allowed, "currentHealthy": healthy, "expectedPods": all,
            "desiredHealthy": desired.and_then(|desired| i32::try_from(desired).ok()).unwrap_or(0),
        });
        budget.status = serde_json::from_value(status).ok();
    }
}

fn required(spec: &policy::PodDisruptionBudgetSpec, expected: usize) -> Option<usize> {
    match (&spec.min_available, &spec.max_unavailable) {
        (_, Some(unavailable)) => Some(expected.saturating_sub(scaled(unavailable, expected)?)),
        (Some(available), None) => scaled(available, expected),
        (None, None) => None,
    }
}

/// Percentages are rounded up, in both fields.
fn scaled(amount: &IntOrString, total: usize) -> Option<usize> {
    match amount {
        IntOrString::Int(count) => usize::try_from(*count).ok(),
        IntOrString::String(text) => match text.strip_suffix('%') {
            Some(percent) => Some(total.checked_mul(percent.parse().ok()?)?.div_ceil(100)),
            None => text.parse().ok(),
        },
    }
}
