//! Claims, volumes and their limits.

use std::collections::BTreeMap;

use k8s_openapi::api::{core::v1 as core, storage::v1 as storage};
use kube::ResourceExt;
use muster_shared::keys;

use super::{AnyOf, NODE_NAME, Operator, Requirement, Selector, host_paths};

#[derive(Clone, Debug, PartialEq)]
pub struct Claim {
    pub volume: Option<String>,
    /// `None` takes the default class.
    pub class: Option<String>,
    /// The node for which its volume is being made.
    pub selected_node: Option<String>,
    /// `ReadWriteOncePod`.
    pub exclusive: bool,
    /// Whether two nodes can use it at once.
    pub shared: bool,
    pub deleting: bool,
    pub lost: bool,
    /// A claim can name a volume that is not, or not yet, its own.
    pub pending: bool,
}

impl Claim {
    pub fn new(claim: &core::PersistentVolumeClaim) -> Self {
        let spec = claim.spec.clone().unwrap_or_default();
        let phase = claim.status.as_ref().and_then(|status| status.phase.as_deref());
        Self {
            volume: spec.volume_name.filter(|name| !name.is_empty()),
            // Kubernetes still reads the annotation, and reads it first.
            class: claim
                .annotations()
                .get("volume.beta.kubernetes.io/storage-class")
                .cloned()
                .or(spec.storage_class_name),
            selected_node: claim.annotations().get("volume.kubernetes.io/selected-node").cloned(),
            exclusive: spec.access_modes.iter().flatten().any(|mode| mode == "ReadWriteOncePod"),
            shared: spec.access_modes.iter().flatten().any(|mode| mode == "ReadWriteMany" || mode == "ReadOnlyMany"),
            deleting: claim.metadata.deletion_timestamp.is_some(),
            lost: phase == Some("Lost"),
            pending: phase == Some("Pending"),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Volume {
    /// Where it can be used. All must hold.
    pub reach: Vec<AnyOf>,
    pub driver: Option<String>,
    /// The nodes whose disks hold its data. Empty for network storage, and for a volume that nobody has claimed.
    pub local_to: Vec<String>,
    /// It is claimed, has a `path`, and selects nodes by a label.
    pub(super) is_local_by_label: bool,
    /// For a `local` or `hostPath` volume that names no node: where it keeps data on whichever runs its pod.
    pub path: Option<String>,
}

impl Volume {
    pub fn new(volume: &core::PersistentVolume) -> Self {
        let spec = volume.spec.clone().unwrap_or_default();
        let required = spec.node_affinity.and_then(|affinity| affinity.required);
        let mut reach: Vec<_> = required.iter().map(AnyOf::from_node_selector).collect();
        // Local CSI drivers name the node under a key of their own, such as openebs.io/nodename.
        let names_node = |requirement: &&Requirement| {
            let key = requirement.key.as_str();
            requirement.operator == Operator::In
                && (key == NODE_NAME
                    || ["/hostname", "/node", "/nodename", "/nodeid"].iter().any(|end| key.ends_with(end)))
        };
        let requirements = reach.iter().flat_map(|any| &any.0).flat_map(|all| &all.0);
        let unclaimed = match volume.status.as_ref().and_then(|status| status.phase.as_deref()) {
            Some("Available") => true,
            // On a dead node, its provisioner can delete it only once the Node has gone.
            Some("Released") => spec.persistent_volume_reclaim_policy.as_deref() == Some("Delete"),
            _ => false,
        };
        let named: Vec<_> = requirements.filter(names_node).flat_map(|r| r.values.clone()).collect();
        let host_path = spec.host_path.filter(host_paths::can_hold_data).map(|it| it.path);
        let path = host_path.or(spec.local.map(|it| it.path)).filter(|_| named.is_empty());
        let is_local_by_label = path.is_some() && !reach.is_empty() && !unclaimed;
        let local_to = if unclaimed { Vec::new() } else { named };
        for key in [keys::ZONE, keys::REGION] {
            if let Some(places) = volume.labels().get(key) {
                let values = places.split("__").map(String::from).collect();
                let inside = Requirement { key: key.into(), operator: Operator::In, values };
                let unlabelled = [keys::ZONE, keys::REGION].map(|key| Requirement::new(key, "DoesNotExist", None));
                reach.push(AnyOf(vec![Selector(vec![inside]), Selector(unlabelled.into())]));
            }
        }
        Self { reach, driver: spec.csi.map(|csi| csi.driver), local_to, is_local_by_label, path }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct StorageClass {
    pub provisioner: String,
    pub waits_for_pod: bool,
    pub reach: Option<AnyOf>,
    pub is_default: bool,
}

impl StorageClass {
    pub fn new(class: &storage::StorageClass) -> Self {
        let term = |term: &core::TopologySelectorTerm| {
            let expressions = term.match_label_expressions.iter().flatten();
            Selector(expressions.map(|e| Requirement::new(&e.key, "In", Some(&e.values))).collect())
        };
        let terms: Vec<_> = class.allowed_topologies.iter().flatten().map(term).collect();
        Self {
            provisioner: class.provisioner.clone(),
            waits_for_pod: class.volume_binding_mode.as_deref() == Some("WaitForFirstConsumer"),
            reach: (!terms.is_empty()).then_some(AnyOf(terms)),
            is_default: class
                .annotations()
                .get("storageclass.kubernetes.io/is-default-class")
                .is_some_and(|v| v == "true"),
        }
    }
}

/// How many volumes a node can attach, by CSI driver.
pub type VolumeLimits = BTreeMap<String, usize>;

pub fn volume_limits(node: &storage::CSINode) -> VolumeLimits {
    let limit = |driver: &storage::CSINodeDriver| usize::try_from(driver.allocatable.as_ref()?.count?).ok();
    node.spec.drivers.iter().map(|driver| (driver.name.clone(), limit(driver).unwrap_or(usize::MAX))).collect()
}

#[derive(Clone, Debug, PartialEq)]
pub struct Attachment {
    pub node: String,
    pub volume: Option<String>,
}
