//! The labels and taints that the scaler keeps on a machine's Node.

use std::{borrow::Cow, collections::BTreeMap, sync::Arc};

use muster_shared::{
    keys,
    resources::{CheckResult, Labels, NodeSettings, Taint, TaintEffect},
};

use super::MachineInfo;
use crate::cluster::Node;

/// Cluster Autoscaler's taint. kube-proxy and load balancer controllers watch for it.
pub const TO_BE_DELETED: &str = "ToBeDeletedByClusterAutoscaler";
/// A cloud controller may know these better.
const CLOUD_LABELS: [&str; 3] = [keys::INSTANCE_TYPE, keys::REGION, keys::ZONE];
/// The kubelet and the volume driver set these, and affinities depend on them. A pool overwrites and removes none.
const NODES_OWN_LABELS: [&str; 4] = [keys::HOSTNAME, keys::ARCH, keys::OS, keys::CSI_LOCATION];

/// The taint that holds the node of this name.
pub fn hold_taint(node: &str) -> Taint {
    Taint { key: keys::HELD.into(), value: node.into(), effect: TaintEffect::NoSchedule }
}

fn has_slot(taints: &[Taint], taint: &Taint) -> bool {
    taints.iter().any(|other| other.same_slot(taint))
}

/// Changes that leave everybody else's labels and taints alone.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeEdit {
    /// `None` removes the label.
    pub labels: BTreeMap<String, Option<String>>,
    pub add_taints: Vec<Taint>,
    pub remove_taints: Vec<Taint>,
}

impl NodeEdit {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn apply_to(&self, labels: &mut Arc<Labels>, taints: &mut Vec<Taint>) {
        for (key, value) in &self.labels {
            let labels = Arc::make_mut(labels);
            match value {
                Some(value) => labels.insert(key.clone(), value.clone()),
                None => labels.remove(key),
            };
        }
        taints.retain(|taint| !self.displaces(taint));
        taints.extend_from_slice(&self.add_taints);
    }

    /// Whether a taint that the Node has is removed, or gets a new value.
    pub fn displaces(&self, taint: &Taint) -> bool {
        self.remove_taints.iter().chain(&self.add_taints).any(|other| other.same_slot(taint))
    }
}

impl<'a> MachineInfo<'a> {
    /// The machine's settings with its pool's present labels and taints. The rest holds from its first boot.
    pub fn wanted_settings(&self) -> Cow<'a, NodeSettings> {
        let spec = self.spec();
        let applied = &spec.node;
        let Some(pool) = self.pool else { return Cow::Borrowed(applied) };
        let member = pool.spec.members.iter().find(|member| spec.member.as_ref() == Some(&member.name));
        let NodeSettings { mut labels, taints, .. } = match (member, &spec.additions) {
            // A member that is on its way out keeps what kept other pods off it.
            (None, _) if spec.member.is_some() => return Cow::Borrowed(applied),
            (Some(member), _) => pool.spec.node.with(&member.labels, &member.taints),
            (None, Some(own)) => pool.spec.node.with(&own.labels, &own.taints),
            (None, None) if self.has_applied(&pool.spec.node) => return Cow::Borrowed(applied),
            (None, None) => pool.spec.node.clone(),
        };
        for (key, value) in applied.labels.iter().filter(|(key, _)| self.is_cloud_label(key)) {
            labels.insert(key.clone(), value.clone());
        }
        labels.insert(keys::POOL.into(), spec.pool.clone());
        Cow::Owned(NodeSettings { labels, taints, ..applied.clone() })
    }

    /// Nearly every machine has, and then nothing need be copied for it in every pass.
    fn has_applied(&self, of_pool: &NodeSettings) -> bool {
        let applied = &self.spec().node;
        let from_pool = applied.labels.iter().filter(|(key, _)| *key != keys::POOL && !self.is_cloud_label(key));
        from_pool.eq(&of_pool.labels)
            && applied.taints == of_pool.taints
            && applied.labels.get(keys::POOL) == Some(&self.spec().pool)
    }

    /// The stored settings with the labels and taints that its pool has gained, if it has gained any.
    /// They are stored before the Node gets them, or else nothing might show later that they are Muster's to take away.
    pub fn settings_with_additions(&self) -> Option<NodeSettings> {
        let applied = &self.spec().node;
        let Cow::Owned(wanted) = self.wanted_settings() else { return None };
        let has_gained = wanted.labels.keys().any(|key| !applied.labels.contains_key(key))
            || wanted.taints.iter().any(|taint| !has_slot(&applied.taints, taint));
        has_gained.then(|| applied.with(&wanted.labels, &wanted.taints))
    }

    /// Brings the Node in line with its pool. Only what Muster applied earlier is ever taken away.
    pub fn settings_edit(&self, node: &Node) -> NodeEdit {
        let applied = &self.spec().node;
        let wanted = self.wanted_settings();
        let mut edit = NodeEdit::default();
        let is_nodes_own = |key: &str| NODES_OWN_LABELS.contains(&key);

        for (key, value) in &wanted.labels {
            // k3s's own cloud controller calls every instance type "k3s".
            let is_settled =
                |actual: &String| actual == value || is_nodes_own(key) || (self.is_cloud_label(key) && actual != "k3s");
            if !node.labels.get(key).is_some_and(is_settled) {
                edit.labels.insert(key.clone(), Some(value.clone()));
            }
        }
        // Whether or not the Node is seen to have it: its watch may lag, and the Machine is about to forget.
        for key in applied.labels.keys().filter(|key| !wanted.labels.contains_key(*key) && !is_nodes_own(key)) {
            edit.labels.insert(key.clone(), None);
        }

        edit.add_taints.extend(wanted.taints.iter().filter(|taint| !node.taints.contains(taint)).cloned());
        // An adopted node cannot add its own taints, since it registered before it had an agent.
        if self.spec().joined_at.is_none() && !self.is_bought() {
            let declared = self.stored.status.iter().flat_map(|status| &status.taints);
            let lacking = declared.filter(|own| !has_slot(&wanted.taints, own) && !has_slot(&node.taints, own));
            edit.add_taints.extend(lacking.cloned());
        }
        // Without an agent, nothing can register with it.
        if !self.has_agent() && !self.is_disowned() && !node.has_taint(keys::VERIFYING) {
            edit.add_taints.extend(applied.startup_taints.iter().filter(|it| it.key == keys::VERIFYING).cloned());
        }
        edit.remove_taints.extend(applied.taints.iter().filter(|taint| !has_slot(&wanted.taints, taint)).cloned());
        if self.check_result() == Some(CheckResult::Passed) {
            edit.remove_taints.extend(node.taints.iter().filter(|taint| taint.key == keys::UNCHECKED).cloned());
        }
        edit
    }

    fn is_cloud_label(&self, key: &str) -> bool {
        self.is_bought() && CLOUD_LABELS.contains(&key)
    }
}
