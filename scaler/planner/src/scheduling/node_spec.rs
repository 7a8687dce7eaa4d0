use std::{rc::Rc, sync::Arc};

use muster_model::{AnyOf, NODE_NAME, Needs, NodeTemplate, Resources, VolumeLimits};
use muster_shared::{
    keys,
    resources::{Labels, NodeSettings, Taint, TaintEffect},
};

pub type NodeId = usize;

/// What does not change about a node as pods come and go.
#[derive(Clone, Default)]
pub struct NodeSpec {
    pub name: String,
    /// Empty for an offer.
    pub labels: Arc<Labels>,
    /// What an offer's labels come from. Thousands of offers share a few of each.
    pub offered: Option<(Arc<NodeTemplate>, Rc<NodeSettings>)>,
    pub taints: Vec<Taint>,
    pub allocatable: Resources,
    pub volume_limits: VolumeLimits,
    /// CSI drivers that other nodes have.
    pub missing_drivers: Vec<String>,
    /// Pool and server type.
    pub bought_as: Option<(String, String)>,
    /// Its pool's.
    pub weight: u32,
}

impl NodeSpec {
    pub fn label(&self, key: &str) -> Option<&String> {
        match &self.offered {
            None => self.labels.get(key),
            Some(_) if key == keys::HOSTNAME => Some(&self.name),
            Some((template, settings)) => {
                [&template.later_labels, &template.labels, &settings.labels].iter().find_map(|labels| labels.get(key))
            }
        }
    }

    fn value_of(&self, key: &str) -> Option<&str> {
        if key == NODE_NAME { Some(&self.name) } else { self.label(key).map(String::as_str) }
    }

    pub fn satisfies(&self, terms: &AnyOf) -> bool {
        terms.accepts(|key| self.value_of(key))
    }

    pub fn is_selected_by(&self, needs: &Needs) -> bool {
        needs.node.iter().all(|terms| self.satisfies(terms))
    }

    pub fn untolerated(&self, needs: &Needs) -> Option<&Taint> {
        self.taints.iter().find(|taint| taint.effect != TaintEffect::PreferNoSchedule && !needs.tolerates(taint))
    }

    pub fn is_open_to(&self, needs: &Needs) -> bool {
        self.untolerated(needs).is_none() && self.is_selected_by(needs)
    }

    pub fn score(&self, needs: &Needs) -> Score {
        let soft = |taint: &&Taint| taint.effect == TaintEffect::PreferNoSchedule && !needs.tolerates(taint);
        let preferred = needs.preferences.iter().filter(|(_, term)| term.accepts(|key| self.value_of(key)));
        Score {
            soft_taints: -self.taints.iter().filter(soft).count().cast_signed(),
            preferences: preferred.map(|(weight, _)| i64::from(*weight)).sum(),
            weight: self.weight,
        }
    }
}

/// How well a node suits a pod; higher is better. As in the scheduler's weights, soft taints count for most.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Score {
    pub soft_taints: isize,
    pub preferences: i64,
    pub weight: u32,
}
