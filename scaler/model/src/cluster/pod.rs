use std::{collections::HashSet, hash::Hash, sync::Arc};

use jiff::Timestamp;
use k8s_openapi::api::core::v1 as core;
use kube::ResourceExt;
use muster_shared::{
    cloud_controller,
    drain::{self, IgnoresCordon},
    keys,
    resources::Labels,
    values::Period,
};

use super::{Needs, StartFailure, host_paths, needs::held_node};

const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";
pub const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";
/// Below this, a pod is expendable. The cut-off is Cluster Autoscaler's.
const LOWEST_PRIORITY: i32 = -10;
/// About as long as a server takes to join.
const SHORT_RUN: Period = Period::minutes(2);

/// A pod that has not finished, cut down to what the planner reads.
#[derive(Clone, Debug, PartialEq)]
pub struct Pod {
    pub uid: String,
    pub namespace: Arc<String>,
    pub labels: Arc<Labels>,
    pub needs: Arc<Needs>,
    pub priority: i32,
    /// Whether the scheduler gives it the room of expendable pods.
    pub preempts: bool,
    pub binding: Binding,
    /// The held nodes that it has been given a toleration for, while it waits.
    pub steered_to: Box<[String]>,
    /// Its controller, or the pod itself, as `namespace/Kind/name`.
    pub workload: Arc<String>,
    pub controller: Controller,
    /// Whether Muster has taken it from its ReplicaSet, which `workload` still names, so that a successor starts.
    pub is_released: bool,
    pub safe_to_evict: SafeToEvict,
    /// Its PersistentVolumeClaims, as `namespace/name`.
    pub claims: Box<[String]>,
    /// Those of them that it only reads, or whose contents may be lost.
    pub dispensable_claims: Box<[String]>,
    /// A path on its node that it may keep data in.
    pub host_path: Option<Arc<String>>,
    pub ready: bool,
    pub start_failure: Option<StartFailure>,
    pub created: Option<Timestamp>,
    pub ignores_cordon: Option<IgnoresCordon>,
    /// Whether its template has a `nodeName`, so that its successor would come to the same node.
    pub is_pinned: bool,
    /// When its grace period ends, if it is being deleted.
    pub stops_by: Option<Timestamp>,
    /// Set for Hetzner's cloud controller.
    pub makes_routes: Option<bool>,
}

#[derive(Clone, Copy, Debug)]
pub struct NamedPod<'a> {
    /// `namespace/name`.
    pub name: &'a str,
    pub pod: &'a Pod,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Binding {
    Bound(Arc<String>),
    /// The scheduler is making room for it on this node.
    Nominated(String),
    Gated(String),
    /// The scheduler has not looked at it yet.
    Untried,
    /// The scheduler found no node. `seen` is when Muster first knew of that.
    Unschedulable {
        seen: Timestamp,
    },
}

/// What would bring the pod back after an eviction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Controller {
    None,
    /// A Job, or anything else whose pods run once: CI runners, workflow steps.
    Job,
    /// A ReplicaSet, a StatefulSet, or anything else that keeps pods running.
    Replicas,
    /// A DaemonSet or static pod, which is never evicted.
    Node,
    /// Longhorn's instance manager, which is evicted but serves only its node and needs no room elsewhere.
    NodeService,
}

/// What the pod's annotations say about moving it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SafeToEvict {
    Unstated,
    Yes,
    No { annotation: &'static str, until: Option<Timestamp> },
}

/// Lets replicas share their labels and needs, which are most of a pod's size.
#[derive(Clone, Debug, Default)]
pub struct Shared {
    texts: HashSet<Arc<String>>,
    labels: HashSet<Arc<Labels>>,
    needs: HashSet<Arc<Needs>>,
}

fn share<T: Hash + Eq>(known: &mut HashSet<Arc<T>>, value: T) -> Arc<T> {
    if let Some(shared) = known.get(&value) {
        return shared.clone();
    }
    // Sweeping only when the table is full keeps the cost constant for each pod.
    if known.len() == known.capacity() {
        known.retain(|shared| Arc::strong_count(shared) > 1);
        known.reserve(known.len());
    }
    let shared = Arc::new(value);
    known.insert(shared.clone());
    shared
}

impl Pod {
    /// `None` for a pod that has finished, and so holds nothing.
    pub fn new(pod: &core::Pod, shared: &mut Shared, now: Timestamp) -> Option<Self> {
        let spec = pod.spec.as_ref().filter(|_| !drain::has_finished(pod))?;
        let (namespace, name) = (pod.namespace().unwrap_or_default(), pod.name_any());
        let owner = pod.owner_references().iter().find(|owner| owner.controller == Some(true));
        let released_from = pod.annotations().get(keys::RELEASED_FROM);
        let (kind, owner_name) = match (owner, released_from) {
            (Some(owner), _) => (owner.kind.as_str(), &owner.name),
            (None, Some(replica_set)) => ("ReplicaSet", replica_set),
            (None, None) => ("Pod", &name),
        };
        let is_pending = pod.status.as_ref().is_some_and(|status| status.phase.as_deref() == Some("Pending"));
        let claim_name = |volume: &core::Volume| match &volume.persistent_volume_claim {
            Some(claim) => Some(format!("{namespace}/{}", claim.claim_name)),
            None => volume.ephemeral.as_ref().map(|_| format!("{namespace}/{name}-{}", volume.name)),
        };
        let is_dispensable = |volume: &&core::Volume| host_paths::is_dispensable(pod, spec, volume);
        let priority = spec.priority.unwrap_or(0);
        let needs = share(&mut shared.needs, Needs::new(&namespace, pod.labels(), spec, pod.status.as_ref()));
        let may_preempt = priority >= LOWEST_PRIORITY && spec.preemption_policy.as_deref() != Some("Never");
        Some(Self {
            uid: pod.uid().unwrap_or_default(),
            labels: share(&mut shared.labels, pod.labels().clone()),
            // The scheduler tries a node without all pods of lower priority, among which may be the one that it seeks.
            preempts: may_preempt && needs.affinity.is_empty(),
            needs,
            priority,
            binding: binding(pod, spec, shared, now),
            steered_to: steered_to(spec),
            workload: share(&mut shared.texts, format!("{namespace}/{kind}/{owner_name}")),
            controller: match kind {
                _ if drain::stays_with_node(pod) => Controller::Node,
                _ if owner.is_none() && released_from.is_none() => Controller::None,
                "InstanceManager" => Controller::NodeService,
                // It is never restarted, but actions-runner-controller makes it anew.
                "AutoscalingListener" => Controller::Replicas,
                "Job" | "Workflow" => Controller::Job,
                _ if matches!(spec.restart_policy.as_deref(), Some("Never" | "OnFailure")) => Controller::Job,
                _ => Controller::Replicas,
            },
            is_released: released_from.is_some(),
            safe_to_evict: safe_to_evict(pod, now),
            claims: spec.volumes.iter().flatten().filter_map(claim_name).collect(),
            dispensable_claims: spec.volumes.iter().flatten().filter(is_dispensable).filter_map(claim_name).collect(),
            host_path: host_paths::with_data(pod, spec).map(|path| share(&mut shared.texts, path.to_owned())),
            ready: condition(pod, "Ready").map_or(!is_pending, |ready| ready.status == "True"),
            start_failure: StartFailure::of(pod),
            created: pod.creation_timestamp().map(|time| time.0),
            ignores_cordon: IgnoresCordon::of(pod),
            is_pinned: is_pinned(pod),
            stops_by: pod.metadata.deletion_timestamp.as_ref().map(|time| time.0),
            makes_routes: cloud_controller::makes_routes(pod),
            namespace: share(&mut shared.texts, namespace),
        })
    }

    pub fn node(&self) -> Option<&str> {
        match &self.binding {
            Binding::Bound(node) => Some(node),
            _ => None,
        }
    }

    /// As `namespace/name`. A Deployment names each ReplicaSet after itself and its pods' hash.
    pub fn deployment(&self) -> Option<String> {
        let hash = self.labels.get(keys::TEMPLATE_HASH)?;
        let name = self.workload.rsplit('/').next()?.strip_suffix(hash.as_str())?.strip_suffix('-')?;
        Some(format!("{}/{name}", self.namespace))
    }

    /// Its `workload`, but with the Deployment in place of a ReplicaSet.
    pub fn owner(&self) -> String {
        self.deployment().map_or_else(|| (*self.workload).clone(), |name| name.replacen('/', "/Deployment/", 1))
    }

    /// Its `workload`, but the same for every run of a CronJob.
    pub fn recurring_workload(&self) -> &str {
        self.cron_job().unwrap_or(&self.workload)
    }

    /// A CronJob names each Job after itself and the minutes since 1970.
    fn cron_job(&self) -> Option<&str> {
        if self.controller != Controller::Job {
            return None;
        }
        let (name, minutes) = self.workload.rsplit_once('-')?;
        let is_time = minutes.len() == 8 && minutes.bytes().all(|digit| digit.is_ascii_digit());
        if is_time && self.is_recreated() { Some(name) } else { None }
    }

    /// Until when a CronJob's pod is expected to end soon. It comes again and again, and the scheduler likes to put it
    /// on the emptiest node, so it must not count as a need for that node.
    pub fn short_run_until(&self) -> Option<Timestamp> {
        self.cron_job().and(self.created).map(|created| SHORT_RUN.after(created))
    }

    /// Whether a successor can start only where one of its replicas runs, or else once all of them have stopped.
    pub fn must_be_beside_its_replicas(&self) -> bool {
        let by_node = self.needs.affinity.iter().filter(|term| term.topology_key == keys::HOSTNAME);
        by_node.filter_map(|term| term.pods.selector.as_ref()).any(|selector| selector.matches(&self.labels))
    }

    /// Whether evicting it would be noticed.
    pub fn would_be_missed(&self) -> bool {
        !self.serves_its_node() && self.stops_by.is_none() && !self.is_expendable()
    }

    pub fn serves_its_node(&self) -> bool {
        matches!(self.controller, Controller::Node | Controller::NodeService)
    }

    /// Whether it ignores the cordon and is newer than its node's drain, which therefore does not evict it.
    pub fn came_back(&self, drain_began: Timestamp) -> bool {
        self.ignores_cordon.is_some() && self.stops_by.is_none() && self.created > Some(drain_began)
    }

    /// After an eviction. Of pods that run once, only a Job's is sure to be: another's owner may not try again.
    pub fn is_recreated(&self) -> bool {
        match self.controller {
            Controller::None => false,
            Controller::Job => self.workload.split('/').nth(1) == Some("Job"),
            Controller::Replicas | Controller::Node | Controller::NodeService => true,
        }
    }

    /// Placeholders and the like, which are not worth a server.
    pub fn is_expendable(&self) -> bool {
        self.priority < LOWEST_PRIORITY
    }
}

fn condition<'a>(pod: &'a core::Pod, name: &str) -> Option<&'a core::PodCondition> {
    pod.status.as_ref()?.conditions.iter().flatten().find(|condition| condition.type_ == name)
}

pub(super) fn is_unschedulable(pod: &core::Pod) -> bool {
    condition(pod, "PodScheduled").is_some_and(|condition| condition.reason.as_deref() == Some("Unschedulable"))
}

fn binding(pod: &core::Pod, spec: &core::PodSpec, shared: &mut Shared, now: Timestamp) -> Binding {
    let named = |name: Option<&String>| name.filter(|name| !name.is_empty()).cloned();
    if let Some(node) = named(spec.node_name.as_ref()) {
        Binding::Bound(share(&mut shared.texts, node))
    } else if let Some(gate) = spec.scheduling_gates.iter().flatten().next() {
        Binding::Gated(gate.name.clone())
    } else if let Some(node) = named(pod.status.as_ref().and_then(|status| status.nominated_node_name.as_ref())) {
        Binding::Nominated(node)
    } else if is_unschedulable(pod) {
        Binding::Unschedulable { seen: now }
    } else {
        Binding::Untried
    }
}

/// Kubernetes's own controllers set a `nodeName` only from a template. Others may choose one for each pod.
fn is_pinned(pod: &core::Pod) -> bool {
    let mut entries = pod.managed_fields().iter().filter(|entry| drain::sets_node_name(entry));
    entries.any(|entry| matches!(entry.manager.as_deref(), Some("kube-controller-manager" | "k3s")))
}

fn steered_to(spec: &core::PodSpec) -> Box<[String]> {
    if spec.node_name.as_ref().is_some_and(|node| !node.is_empty()) {
        return Box::default();
    }
    spec.tolerations.iter().flatten().filter_map(held_node).cloned().collect()
}

fn safe_to_evict(pod: &core::Pod, now: Timestamp) -> SafeToEvict {
    let annotation = |key| pod.annotations().get(key).map(|value| value.trim().to_lowercase());
    let is_safe = annotation(SAFE_TO_EVICT).map(|value| value == "true");
    // First, since the other protection may end.
    if is_safe == Some(false) {
        return SafeToEvict::No { annotation: SAFE_TO_EVICT, until: None };
    }
    if let Some(value) = annotation(DO_NOT_DISRUPT).filter(|value| value != "false") {
        let started = pod.status.as_ref().and_then(|status| status.start_time.as_ref()).map_or(now, |time| time.0);
        // A value that is no duration protects for good: when in doubt, keep.
        let until = value.parse::<Period>().ok().map(|period| period.after(started));
        return SafeToEvict::No { annotation: DO_NOT_DISRUPT, until };
    }
    if is_safe == Some(true) { SafeToEvict::Yes } else { SafeToEvict::Unstated }
}
