//! The labels and taints that the scaler keeps on a machine's Node.

use muster_shared::{
    drain::CordonCause,
    keys,
    resources::{NodeSettings, Taint, TaintEffect},
};

use crate::{
    inventory::Asset,
    plan::{NodeEdit, Step},
    snapshot::Node,
};

/// Cluster Autoscaler's taint. kube-proxy and load balancer controllers watch for it.
pub const TO_BE_DELETED: &str = "ToBeDeletedByClusterAutoscaler";
const NO_LOAD_BALANCERS: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
/// The value tells Muster's exclusion from somebody else's.
const OURS: &str = "muster";
/// A cloud controller may know these better.
const PLACE: [&str; 3] = [keys::INSTANCE_TYPE, keys::REGION, keys::ZONE];

/// The machine's settings with its pool's present labels and taints. The rest holds from its first boot.
pub fn wanted_settings(asset: &Asset) -> NodeSettings {
    let (applied, spec) = (&asset.spec.node, &asset.spec);
    let Some(pool) = asset.pool else { return applied.clone() };
    let member = pool.spec.members.iter().find(|member| spec.member.as_ref() == Some(&member.name));
    let NodeSettings { mut labels, taints, .. } = match (member, &spec.additions) {
        // A member that is on its way out keeps what kept other pods off it.
        (None, _) if spec.member.is_some() => return applied.clone(),
        (Some(member), _) => pool.spec.node.with(&member.labels, &member.taints),
        (None, Some(own)) => pool.spec.node.with(&own.labels, &own.taints),
        (None, None) => pool.spec.node.clone(),
    };
    let place = applied.labels.iter().filter(|(key, _)| asset.is_bought() && PLACE.contains(&key.as_str()));
    labels.extend(place.map(|(key, value)| (key.clone(), value.clone())));
    labels.insert(keys::POOL.into(), spec.pool.clone());
    NodeSettings { labels, taints, ..applied.clone() }
}

/// Brings the Node in line with its pool. Only what Muster applied earlier is ever taken away.
pub fn settings_edit(asset: &Asset, node: &Node) -> NodeEdit {
    let (applied, wanted) = (&asset.spec.node, wanted_settings(asset));
    let mut edit = NodeEdit::default();
    for (key, value) in &wanted.labels {
        // k3s's own cloud controller calls every instance type "k3s".
        let is_settled = |actual: &String| {
            actual == value || (asset.is_bought() && PLACE.contains(&key.as_str()) && actual != "k3s")
        };
        if !node.labels.get(key).is_some_and(is_settled) {
            edit.labels.insert(key.clone(), Some(value.clone()));
        }
    }
    let dropped =
        applied.labels.keys().filter(|key| !wanted.labels.contains_key(*key) && node.labels.contains_key(*key));
    edit.labels.extend(dropped.map(|key| (key.clone(), None)));

    // An adopted node cannot add its own taints, since it registered before it had an agent.
    let is_new = asset.machine.spec.joined_at.is_none() && !asset.is_bought();
    let declared = asset.machine.status.iter().flat_map(|status| &status.taints).filter(|_| is_new);
    let declared = declared.filter(|own| !wanted.taints.iter().chain(&node.taints).any(|taint| taint.same_slot(own)));
    edit.add_taints =
        wanted.taints.iter().filter(|taint| !node.taints.contains(taint)).chain(declared).cloned().collect();
    let is_dropped =
        |taint: &&Taint| node.taints.contains(taint) && !wanted.taints.iter().any(|kept| kept.same_slot(taint));
    edit.remove_taints = applied.taints.iter().filter(is_dropped).cloned().collect();
    edit
}

/// Marks the Node of a machine that is leaving, and clears that of one that stays after all.
pub fn removal_steps(asset: &Asset, node: &Node) -> Vec<Step> {
    let taint = |value| Taint { key: TO_BE_DELETED.into(), value, effect: TaintEffect::NoSchedule };
    let (mut edit, exclusion) = (NodeEdit::default(), node.labels.get(NO_LOAD_BALANCERS));
    let mut uncordon = false;
    if let Some(removal) = asset.spec.removal.as_ref().filter(|_| !asset.is_disowned()) {
        edit.add_taints
            .extend((!node.has_taint(TO_BE_DELETED)).then(|| taint(removal.since.0.as_second().to_string())));
        edit.labels.extend(exclusion.is_none().then(|| (NO_LOAD_BALANCERS.into(), Some(OURS.into()))));
    } else {
        // On a joined machine the taint may be that of a Cluster Autoscaler that owns it.
        let is_ours = exclusion.is_some_and(|value| value == OURS);
        let tainted = node.has_taint(TO_BE_DELETED) && (is_ours || asset.is_bought());
        edit.remove_taints.extend(tainted.then(|| taint(String::new())));
        edit.labels.extend(is_ours.then(|| (NO_LOAD_BALANCERS.into(), None)));
        uncordon = node.cordon_cause.as_deref() == Some(CordonCause::Removal.as_str());
    }
    (!edit.is_empty()).then_some(Step::EditNode(edit)).into_iter().chain(uncordon.then_some(Step::Uncordon)).collect()
}
