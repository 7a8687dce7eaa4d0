//! Disruption budgets: which cover a pod, and how far one plan may use them.

use foldhash::HashMap;

use super::{
    fit::TenantId,
    reasons::{KeepReason, Why, counted},
    scene::Scene,
};
use crate::snapshot::{Cluster, DisruptionBudget, Pod};

pub struct Budgets<'a> {
    all: Vec<(&'a String, &'a DisruptionBudget)>,
    /// Places in `all`, under one label that a covered pod must have, or under `None`.
    by_label: HashMap<Option<(&'a str, &'a str)>, Vec<usize>>,
}

impl<'a> Budgets<'a> {
    pub fn new(cluster: &'a Cluster) -> Self {
        let mut by_label = HashMap::<_, Vec<_>>::default();
        for (index, budget) in cluster.budgets.values().enumerate() {
            let label = budget.selector.as_ref().and_then(|selector| selector.required_labels().next());
            by_label.entry(label).or_default().push(index);
        }
        Self { all: cluster.budgets.iter().collect(), by_label }
    }

    fn covering(&self, pod: &'a Pod) -> impl Iterator<Item = usize> {
        let labels = pod.labels.iter().map(|(key, value)| Some((key.as_str(), value.as_str())));
        let likely = labels.chain([None]).filter_map(|label| self.by_label.get(&label)).flatten();
        likely.copied().filter(|&index| self.all[index].1.covers(pod))
    }
}

/// The disruptions that each budget still allows, as one plan uses them up.
#[derive(Clone)]
pub struct Disruptions(Vec<u32>);

impl Disruptions {
    pub fn allowed(scene: &Scene) -> Self {
        Self(scene.cluster.budgets.values().map(|budget| budget.allowed).collect())
    }

    /// What is left once these pods have been evicted.
    pub fn after(&self, scene: &Scene, pods: &[TenantId]) -> Result<Self, Why<KeepReason>> {
        let mut left = self.clone();
        for tenant in pods.iter().map(|&pod| &scene.tenants[pod]).filter(|tenant| tenant.pod.stops_by.is_none()) {
            let mut covering = scene.budgets.covering(tenant.pod);
            let Some(index) = covering.next() else { continue };
            let (name, budget) = scene.budgets.all[index];
            let detail = if let Some((other, _)) = covering.next().map(|other| scene.budgets.all[other]) {
                format!("{name} and {other} both cover {}, and Kubernetes evicts no such pod", tenant.name)
            } else if budget.frees_unready && !tenant.pod.ready {
                continue;
            } else if let Some(fewer) = left.0[index].checked_sub(1) {
                left.0[index] = fewer;
                continue;
            } else if budget.allowed == 0 {
                format!("{name} allows no disruption, and covers {}", tenant.name)
            } else {
                format!(
                    "{name} allows {}, and {} would be one more",
                    counted(budget.allowed as usize, "disruption"),
                    tenant.name
                )
            };
            return Err(KeepReason::DisruptionBudget.because(detail));
        }
        Ok(left)
    }

    /// Counts evictions that are under way, whether or not the budgets allow them.
    pub fn commit(&mut self, scene: &Scene, pods: &[TenantId]) {
        for pod in pods {
            if let Ok(left) = self.after(scene, std::slice::from_ref(pod)) {
                *self = left;
            }
        }
    }
}
