use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::{coordination::v1 as coordination, core::v1 as core};
use kube::ResourceExt;
use muster_shared::{
    cloud_controller::{self, Pending},
    drain::CordonCause,
    k3s::Flags,
    keys,
    resources::{CloudController, Labels, Taint},
    values::Period,
};

use super::{Addresses, DO_NOT_DISRUPT, Resources};

const SCALE_DOWN_DISABLED: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";

/// A Node, cut down to what the planner reads.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    pub uid: String,
    pub created: Option<Timestamp>,
    pub labels: Arc<Labels>,
    pub taints: Vec<Taint>,
    pub allocatable: Resources,
    pub ready: bool,
    /// When that last changed, by its own condition.
    pub ready_changed_at: Option<Timestamp>,
    /// When the watch last saw it stop being Ready. Unlike the condition's own time, no other worker can write this.
    pub last_seen_ready: Option<Timestamp>,
    pub cordoned: bool,
    /// Why Muster cordoned it, if it did.
    pub cordon_cause: Option<String>,
    /// The annotation that forbids removing it.
    pub protected_by: Option<&'static str>,
    pub provider_id: String,
    pub kubelet_version: String,
    pub addresses: Addresses,
    /// The one that has initialised it. `None` while it waits for one.
    pub cloud_controller: Option<CloudController>,
    pub pending: Option<Pending>,
    pub was_given_route: bool,
}

impl Node {
    pub fn new(node: &core::Node) -> Self {
        let (spec, status) = (node.spec.as_ref(), node.status.as_ref());
        let mut conditions = status.and_then(|status| status.conditions.as_ref()).into_iter().flatten();
        let ready = conditions.find(|condition| condition.type_ == "Ready");
        let protects =
            |key: &&str| node.annotations().get(*key).is_some_and(|value| !value.eq_ignore_ascii_case("false"));
        // Only the nodes that new ones take after are worth the parsing.
        let flags = if node.labels().contains_key(keys::POOL) { None } else { Flags::of(node) };
        let pending = Pending::of(node);
        Self {
            addresses: Addresses::new(node, flags.as_ref()),
            cloud_controller: (pending != Some(Pending::Initialization)).then(|| initialised_by(node, flags.as_ref())),
            pending,
            was_given_route: cloud_controller::was_given_route(node),
            uid: node.uid().unwrap_or_default(),
            created: node.creation_timestamp().map(|time| time.0),
            labels: Arc::new(node.labels().clone()),
            taints: spec
                .and_then(|spec| spec.taints.as_ref())
                .into_iter()
                .flatten()
                .filter_map(Taint::from_core)
                .collect(),
            allocatable: Resources::from_list(status.and_then(|s| s.allocatable.as_ref().or(s.capacity.as_ref()))),
            // A new Node without conditions carries the not-ready taint; one written by hand needs neither.
            ready: ready.is_none_or(|ready| ready.status == "True"),
            ready_changed_at: ready.and_then(|ready| ready.last_transition_time.as_ref()).map(|time| time.0),
            last_seen_ready: None,
            cordoned: spec.and_then(|spec| spec.unschedulable) == Some(true),
            cordon_cause: node.annotations().get(keys::CORDON).cloned(),
            protected_by: [SCALE_DOWN_DISABLED, DO_NOT_DISRUPT].into_iter().find(protects),
            provider_id: spec.and_then(|spec| spec.provider_id.clone()).unwrap_or_default(),
            kubelet_version: status
                .and_then(|s| s.node_info.as_ref())
                .map(|i| i.kubelet_version.clone())
                .unwrap_or_default(),
        }
    }

    pub fn has_taint(&self, key: &str) -> bool {
        self.taints.iter().any(|taint| taint.key == key)
    }

    pub fn is_cordoned_for(&self, cause: CordonCause) -> bool {
        self.cordon_cause.as_deref() == Some(cause.as_str())
    }

    pub fn is_cordoned_by_another(&self) -> bool {
        self.cordoned && self.cordon_cause.is_none()
    }

    /// Ready alone does not say that.
    pub fn takes_pods(&self) -> bool {
        self.ready && self.pending.is_none() && !self.has_taint(keys::UNCHECKED)
    }
}

/// Kubernetes sets it while a kubelet is short of disk, memory or process ids.
pub fn is_pressure_taint(taint: &Taint) -> bool {
    taint.key.starts_with("node.kubernetes.io/") && taint.key.ends_with("-pressure")
}

/// A kubelet can be given any providerID, so that alone does not prove that a controller runs.
fn initialised_by(node: &core::Node, flags: Option<&Flags>) -> CloudController {
    let provider_id = node.spec.as_ref().and_then(|spec| spec.provider_id.as_deref()).unwrap_or_default();
    let runs_embedded = flags.filter(|flags| flags.is_server()).map(|flags| !flags.is_on("--disable-cloud-controller"));
    let was_labelled = flags.is_none() || node.labels().contains_key(keys::INSTANCE_TYPE);
    match (runs_embedded, provider_id.split_once("://")) {
        (Some(true), _) | (None, Some(("k3s", _))) => CloudController::Embedded,
        (_, Some(("hcloud" | "hrobot", _))) if was_labelled => CloudController::Hetzner,
        _ => CloudController::None,
    }
}

/// A node's sign of life.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Lease {
    pub fresh_until: Timestamp,
    /// By the node's clock.
    pub renewal: Option<Timestamp>,
    /// At first sight every Lease is taken to be fresh. Only a renewal proves it.
    pub seen_renewed: bool,
    /// The first of the renewals that have been seen without a lapse.
    pub renewed_since: Timestamp,
}

impl Lease {
    /// Counts from when the renewal was seen, since the node's clock may be wrong.
    pub fn new(lease: &coordination::Lease, now: Timestamp) -> Self {
        let seconds = lease.spec.as_ref().and_then(|spec| spec.lease_duration_seconds).unwrap_or(40);
        Self {
            fresh_until: Period::seconds(seconds.clamp(1, 300).unsigned_abs().into()).after(now),
            renewal: lease.spec.as_ref().and_then(|spec| spec.renew_time.as_ref()).map(|time| time.0),
            seen_renewed: false,
            renewed_since: now,
        }
    }
}
