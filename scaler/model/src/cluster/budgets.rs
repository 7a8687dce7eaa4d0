//! Disruption budgets: which cover a pod, and how far one plan may use them.

use foldhash::HashMap;

use super::{Controller, DisruptionBudget, NamedPod, Pod, Selector, Table};
use crate::reasons::{KeepReason, Why, counted};

pub struct Budgets<'a> {
    all: Vec<(&'a String, &'a DisruptionBudget)>,
    by_namespace: HashMap<&'a str, ByLabel<'a>>,
}

/// Places in `all`, under one label that a covered pod must have, or `None`.
type ByLabel<'a> = HashMap<Option<Label<'a>>, Vec<usize>>;
type Label<'a> = (&'a str, &'a str);

/// The disruptions that each budget still allows, as one plan uses them up.
#[derive(Clone)]
pub struct Disruptions<'a> {
    budgets: &'a Budgets<'a>,
    /// By place in the budgets.
    used: HashMap<usize, u32>,
}

impl<'a> Budgets<'a> {
    pub fn new(budgets: &'a Table<DisruptionBudget>) -> Self {
        let labels = |budget: &'a DisruptionBudget| budget.selector.iter().flat_map(Selector::required_labels);
        let mut uses = HashMap::<_, usize>::default();
        budgets.values().flat_map(labels).for_each(|label| *uses.entry(label).or_default() += 1);
        let mut by_namespace = HashMap::<_, ByLabel>::default();
        for (index, budget) in budgets.values().enumerate() {
            let rarest = labels(budget).min_by_key(|label| uses[label]);
            by_namespace.entry(budget.namespace.as_str()).or_default().entry(rarest).or_default().push(index);
        }
        Self { all: budgets.iter().collect(), by_namespace }
    }

    pub fn allowed(&'a self) -> Disruptions<'a> {
        Disruptions { budgets: self, used: HashMap::default() }
    }

    /// The name of a budget that covers the pod.
    pub fn of(&self, pod: &'a Pod) -> Option<&'a str> {
        self.all_of(pod).next()
    }

    pub fn all_of(&self, pod: &'a Pod) -> impl Iterator<Item = &'a str> {
        self.covering(pod).map(|index| self.all[index].0.as_str())
    }

    /// Whether one successor that is Ready satisfies every budget of the pod.
    pub fn want_only_one(&self, pod: &'a Pod) -> bool {
        self.covering(pod).count() <= 1 && self.covering(pod).all(|index| self.all[index].1.wants_one)
    }

    fn covering(&self, pod: &'a Pod) -> impl Iterator<Item = usize> {
        let likely = self.by_namespace.get(pod.namespace.as_str()).into_iter().flat_map(|by_label| {
            let labels = pod.labels.iter().map(|(key, value)| Some((key.as_str(), value.as_str())));
            labels.chain([None]).filter_map(|label| by_label.get(&label)).flatten()
        });
        likely.copied().filter(|&index| self.all[index].1.covers(pod))
    }
}

impl<'a> Disruptions<'a> {
    /// What is left while one node is drained of these pods.
    pub fn after(&self, pods: &[NamedPod<'a>]) -> Result<Self, Why<KeepReason>> {
        let mut after = self.clone();
        for &named in pods {
            // A replica's successor gives the disruption back, so replicas need only one, and take turns with it.
            let can_go_alone = named.pod.controller == Controller::Replicas && !named.pod.must_be_beside_its_replicas();
            let can_wait_its_turn = can_go_alone && self.check(named).is_ok();
            match after.evict(named) {
                Err(detail) if !can_wait_its_turn => return Err(KeepReason::DisruptionBudget.because(detail)),
                _ => {}
            }
        }
        Ok(after)
    }

    /// Uses up what one eviction takes, or says why it would be refused.
    pub fn evict(&mut self, pod: NamedPod<'a>) -> Result<(), String> {
        if let Some(index) = self.check(pod)? {
            *self.used.entry(index).or_default() += 1;
        }
        Ok(())
    }

    /// Returns the budget that its eviction would take from.
    fn check(&self, NamedPod { name: pod_name, pod }: NamedPod<'a>) -> Result<Option<usize>, String> {
        let mut covering = self.budgets.covering(pod);
        let Some(index) = covering.next().filter(|_| pod.stops_by.is_none()) else { return Ok(None) };
        let (name, budget) = self.budgets.all[index];
        if let Some(second) = covering.next() {
            let (other, _) = self.budgets.all[second];
            return Err(format!("{name} and {other} both cover {pod_name}, and Kubernetes evicts no such pod"));
        }
        if budget.frees_unready && !pod.ready {
            return Ok(None);
        }
        if budget.allowed == 0 {
            let remedy = budget.remedy.as_ref().map(|remedy| format!(": {remedy}")).unwrap_or_default();
            return Err(format!("{name} allows no disruption, and covers {pod_name}{remedy}"));
        }
        if self.used.get(&index) == Some(&budget.allowed) {
            let allowed = counted(budget.allowed as usize, "disruption");
            return Err(format!("{name} allows {allowed}, and {pod_name} would be one more"));
        }
        Ok(Some(index))
    }
}
