use k8s_openapi::{
    api::policy::v1::{PodDisruptionBudget, PodDisruptionBudgetSpec},
    apimachinery::pkg::util::intstr::IntOrString,
};
use kube::ResourceExt;

use super::{Pod, Selector};

/// A PodDisruptionBudget, cut down to what the planner reads.
#[derive(Clone, Debug, PartialEq)]
pub struct DisruptionBudget {
    pub namespace: String,
    /// `None` selects no pod.
    pub selector: Option<Selector>,
    pub allowed: u32,
    /// Whether a pod that is not Ready may be evicted now, without using a disruption.
    pub frees_unready: bool,
    /// Whether all that it asks for is one pod that is available.
    pub wants_one: bool,
    /// While it allows no disruption: what would make it allow one.
    pub remedy: Option<String>,
    /// Longhorn's volumes name no node. It guards a node's instance manager with a budget instead.
    pub longhorn_node: Option<String>,
}

impl DisruptionBudget {
    pub fn new(budget: &PodDisruptionBudget) -> Self {
        let spec = budget.spec.as_ref();
        let status = budget.status.clone().unwrap_or_default();
        let count = |field: Option<i32>| field.unwrap_or(0).max(0).unsigned_abs();
        let allowed = count(status.disruptions_allowed.into());
        let (ready, all) = (count(status.current_healthy.into()), count(status.expected_pods.into()));
        let is_healthy = (1..=ready).contains(&count(status.desired_healthy.into()));
        let policy = spec.and_then(|spec| spec.unhealthy_pod_eviction_policy.as_deref());
        Self {
            namespace: budget.namespace().unwrap_or_default(),
            selector: spec.and_then(|spec| spec.selector.as_ref()).map(Selector::from_label_selector),
            allowed,
            wants_one: spec.is_some_and(|spec| spec.min_available == Some(IntOrString::Int(1))),
            frees_unready: is_healthy || policy == Some("AlwaysAllow"),
            remedy: spec.filter(|_| allowed == 0).and_then(|spec| remedy(spec, ready, all)),
            longhorn_node: spec.and_then(longhorn_node).map(String::from),
        }
    }

    pub fn covers(&self, pod: &Pod) -> bool {
        self.namespace == *pod.namespace && self.selector.as_ref().is_some_and(|selector| selector.matches(&pod.labels))
    }
}

fn selected_value<'s>(spec: &'s PodDisruptionBudgetSpec, label: &str) -> Option<&'s str> {
    Some(spec.selector.as_ref()?.match_labels.as_ref()?.get(label)?)
}

fn longhorn_node(spec: &PodDisruptionBudgetSpec) -> Option<&str> {
    let is_guard = selected_value(spec, "longhorn.io/component") == Some("instance-manager");
    if is_guard { selected_value(spec, "longhorn.io/node") } else { None }
}

fn remedy(spec: &PodDisruptionBudgetSpec, ready: u32, all: u32) -> Option<String> {
    if longhorn_node(spec).is_some() {
        let remedy = "Longhorn guards that node's volumes with it, so turn on its kubernetes-cluster-autoscaler-enabled, \
                      or request the node's eviction there";
        return Some(remedy.into());
    }
    if selected_value(spec, "cnpg.io/instanceRole") == Some("primary") {
        return Some("CloudNativePG lets no primary be evicted, so switch over with `kubectl cnpg promote`".into());
    }
    let enough = match (spec.max_unavailable.as_ref().map(Amount::of), spec.min_available.as_ref().map(Amount::of)) {
        (Some(Some(Amount::Pods(0) | Amount::Percent(0))), _) => {
            return Some("no number of replicas changes that, so raise its maxUnavailable".into());
        }
        (None, Some(Some(Amount::Percent(100..)))) => {
            return Some("no number of replicas changes that, so lower its minAvailable".into());
        }
        (None, Some(Some(Amount::Pods(pods)))) => pods.saturating_add(1),
        // The share is rounded up.
        (None, Some(Some(Amount::Percent(percent)))) => 100_u32.div_ceil(100 - percent),
        _ => 0,
    };
    if all < enough {
        Some(format!("run {enough} replicas, or lower its minAvailable"))
    } else if ready < all {
        Some(format!("only {ready} of its {all} pods are Ready, so see to the others"))
    } else {
        None
    }
}

enum Amount {
    Pods(u32),
    Percent(u32),
}

impl Amount {
    fn of(raw: &IntOrString) -> Option<Self> {
        match raw {
            IntOrString::Int(pods) => (*pods).try_into().ok().map(Self::Pods),
            IntOrString::String(text) => match text.strip_suffix('%') {
                Some(percent) => percent.parse().ok().map(Self::Percent),
                None => text.parse().ok().map(Self::Pods),
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn more_replicas_are_advised_only_where_they_would_help() {
        for (spec, ready, all, advice) in [
            (json!({"minAvailable": 2}), 2, 2, "run 3 replicas"),
            (json!({"minAvailable": "80%"}), 3, 3, "run 5 replicas"),
            (json!({"minAvailable": 2}), 2, 3, "only 2 of its 3 pods"),
            (json!({"maxUnavailable": 1}), 2, 3, "only 2 of its 3 pods"),
            (json!({"maxUnavailable": 0}), 3, 3, "raise its maxUnavailable"),
            (json!({"maxUnavailable": "0%"}), 3, 3, "raise its maxUnavailable"),
            (json!({"minAvailable": "100%"}), 3, 3, "no number of replicas"),
        ] {
            let remedy = remedy(&serde_json::from_value(spec.clone()).unwrap(), ready, all).unwrap();
            assert!(remedy.contains(advice), "{spec}: {remedy}");
        }
    }
}
