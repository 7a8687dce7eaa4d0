//! What a MachineDeployment's nodes have in common, and its next one will have too.

use muster_model::{Node, Resources, TO_BE_DELETED, is_known_startup_taint};
use muster_shared::{
    keys as own_keys,
    resources::{Capacity, Labels, MeasuredNode, NodePool, NodeSettings, Taint, is_extended_resource},
    values::{Period, Quantity},
};
use serde_json::json;

use super::{deployment::Deployment, keys, objects::MachineDeployment, templates::PODS};

/// For so long after a node has become Ready, its CSI and device plugins may still add labels.
pub const LABELS_SETTLE: Period = Period::minutes(5);
/// These bound the size of a pool's status.
const MOST_LABELS: usize = 128;
const MOST_OF_THE_REST: usize = 32;
/// How the keys of labels begin that belong to one node.
const OWN_LABELS: [&str; 3] = [own_keys::HOSTNAME, "muster.k3s/", own_keys::NO_LOAD_BALANCERS];
/// The same for taints that pass.
const PASSING_TAINTS: [&str; 5] = [
    "muster.k3s/",
    "node.cluster.x-k8s.io/uninitialized",
    "node.cluster.x-k8s.io/outdated-revision",
    TO_BE_DELETED,
    "DeletionCandidateOfClusterAutoscaler",
];

/// A Ready node.
pub struct Sample<'a> {
    pub name: &'a str,
    pub node: &'a Node,
    /// What Muster has applied to it.
    pub applied: &'a NodeSettings,
    /// It has been Ready for [`LABELS_SETTLE`].
    pub has_settled: bool,
}

/// What these nodes have in common, or else what the pool remembers of earlier ones.
pub fn measure(deployment: &Deployment, pool: &NodePool, samples: &[Sample]) -> Option<MeasuredNode> {
    let revision = revision(deployment.object);
    let remembered = pool.status.as_ref().and_then(|status| status.measured_nodes.get(deployment.name));
    let remembered = remembered.filter(|node| node.revision == revision);
    let Some(first) = samples.first() else { return remembered.cloned() };

    let median = |amount: fn(&Resources) -> i64| {
        let mut amounts: Vec<_> = samples.iter().map(|it| amount(&it.node.allocatable)).collect();
        amounts.sort_unstable();
        amounts[(amounts.len() - 1) / 2].max(0).unsigned_abs()
    };
    // A device plugin reports late, so what any node has ever offered counts.
    let mut resources = remembered.map(|node| node.resources.clone()).unwrap_or_default();
    for (name, amount) in samples.iter().flat_map(|it| &it.node.allocatable.extended) {
        let known = resources.entry(name.clone()).or_default();
        *known = Quantity::from_units(amount.unsigned_abs()).max(*known);
    }
    // What a pool or the MachineDeployment declares is left out, since either can be edited while no node is there to show it.
    let (of_pool, declared) = ([first.applied, &pool.spec.node], deployment.object);
    let mut labels = common_labels(samples, remembered);
    labels.retain(|key, _| {
        !declared.node_labels.contains_key(key) && !of_pool.iter().any(|it| it.labels.contains_key(key))
    });
    let is_common_taint = |taint: &&Taint| {
        let pools_taints = of_pool.iter().flat_map(|settings| settings.taints.iter().chain(&settings.startup_taints));
        // One that the only node has got since it was first measured is somebody's work on that node.
        let is_by_hand = samples.len() == 1 && remembered.is_some_and(|node| !node.taints.contains(taint));
        samples.iter().all(|it| it.node.taints.contains(taint))
            && !is_by_hand
            && !is_known_startup_taint(taint)
            && !PASSING_TAINTS.iter().any(|prefix| taint.key.starts_with(prefix))
            && !pools_taints.chain(&declared.node_taints).any(|own| own.same_slot(taint))
    };
    Some(MeasuredNode {
        revision,
        allocatable: Capacity {
            cpu: Quantity::from_millis(median(|it| it.cpu)),
            memory: Quantity::from_units(median(|it| it.memory)),
            ephemeral_storage: Quantity::from_units(median(|it| it.storage)),
            pods: median(|it| it.pods).try_into().unwrap_or(PODS),
        },
        resources: resources
            .into_iter()
            .filter(|(name, _)| is_extended_resource(name))
            .take(MOST_OF_THE_REST)
            .collect(),
        labels: labels.into_iter().take(MOST_LABELS).collect(),
        taints: first.node.taints.iter().filter(is_common_taint).take(MOST_OF_THE_REST).cloned().collect(),
    })
}

/// Nodes that have settled tell best. Until one has, what earlier nodes had is taken to be on its way.
fn common_labels(samples: &[Sample], remembered: Option<&MeasuredNode>) -> Labels {
    let has_any_settled = samples.iter().any(|sample| sample.has_settled);
    let mut telling = samples.iter().filter(|sample| sample.has_settled || !has_any_settled);
    let Some(first) = telling.next() else { return Labels::new() };
    let mut labels = Labels::clone(&first.node.labels);
    // Storage drivers such as OpenEBS's have a label of their own for the node's name.
    labels.retain(|key, value| value != first.name && !OWN_LABELS.iter().any(|prefix| key.starts_with(prefix)));
    for other in telling {
        labels.retain(|key, value| other.node.labels.get(key) == Some(value));
    }
    for (key, value) in remembered.iter().filter(|_| !has_any_settled).flat_map(|node| &node.labels) {
        labels.entry(key.clone()).or_insert_with(|| value.clone());
    }
    labels
}

fn revision(object: &MachineDeployment) -> String {
    let capacity: Vec<_> = object.annotations.iter().filter(|(key, _)| key.starts_with(keys::CAPACITY)).collect();
    let template = &object.template;
    let parts = json!([template.infrastructure.key(), template.bootstrap, template.failure_domain, capacity]);
    muster_shared::sha256_hex(parts.to_string().as_bytes())[..12].into()
}
