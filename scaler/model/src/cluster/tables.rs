//! The Kubernetes objects that matter, each cut down as it arrives.

use std::{collections::BTreeMap, net::SocketAddr};

use jiff::Timestamp;
use k8s_openapi::{
    api::{
        apps::v1 as apps, batch::v1 as batch, coordination::v1 as coordination, core::v1 as core,
        discovery::v1::EndpointSlice, policy, storage::v1 as storage,
    },
    apimachinery::pkg::{
        apis::meta::v1::{ObjectMeta, OwnerReference},
        util::intstr::IntOrString,
    },
};
use kube::{Resource, ResourceExt};
use muster_shared::resources::{Labels, Machine, NodePool, NodeProfile};
use serde::de::DeserializeOwned;

use super::{
    Attachment, Binding, Claim, DisruptionBudget, Lease, Node, Pod, ReplicaSet, Shared, StorageClass, Volume,
    VolumeLimits, pod::is_unschedulable, volume_limits,
};

/// Tables by `name`, or by `namespace/name`.
#[derive(Clone, Debug, Default)]
pub struct Cluster {
    pub pools: Table<NodePool>,
    pub profiles: Table<NodeProfile>,
    pub machines: Table<Machine>,
    pub nodes: Table<Node>,
    pub leases: Table<Lease>,
    /// Boxed, since a table that is filled in order leaves half of its slots empty.
    pub pods: Table<Box<Pod>>,
    /// The pod that each DaemonSet would make.
    pub daemons: Table<Box<Pod>>,
    /// The Deployments of one replica whose rollout would run a second beside it.
    pub lone_deployments: Table<()>,
    pub replica_sets: Table<ReplicaSet>,
    /// How many pods each wants.
    pub jobs: Table<usize>,
    pub budgets: Table<DisruptionBudget>,
    pub namespaces: Table<Labels>,
    pub claims: Table<Claim>,
    pub volumes: Table<Volume>,
    pub storage_classes: Table<StorageClass>,
    pub volume_limits: Table<VolumeLimits>,
    pub attachments: Table<Attachment>,
    /// Where k3s advertises the servers that are ready.
    pub api_endpoints: Table<Vec<SocketAddr>>,
    /// Our own objects that could not be read, by kind and name, with the reason.
    pub unreadable: BTreeMap<(String, String), String>,
    shared: Shared,
}

pub type Table<T> = BTreeMap<String, T>;

/// A kind of object that has a table in the [`Cluster`].
pub trait Kind: Resource<DynamicType = ()> + DeserializeOwned + Clone + std::fmt::Debug + Send + 'static {
    type Row: PartialEq;

    fn table(cluster: &mut Cluster) -> &mut Table<Self::Row>;

    /// `None` if the object does not matter.
    fn row(self, shared: &mut Shared, now: Timestamp) -> Option<Self::Row>;

    /// Puts `new` in the place of `old`, and says whether that calls for a new plan.
    fn update(old: &mut Self::Row, new: Self::Row, _now: Timestamp) -> bool {
        std::mem::replace(old, new) != *old
    }

    /// Whether a change to it is planned for at once. A busy cluster's other changes are gathered for a moment.
    fn is_urgent(&self) -> bool {
        true
    }

    fn key(metadata: &ObjectMeta) -> String {
        let name = metadata.name.as_deref().unwrap_or_default();
        metadata.namespace.as_ref().map_or_else(|| name.into(), |namespace| format!("{namespace}/{name}"))
    }
}

impl Cluster {
    /// Says whether anything changed that calls for a new plan.
    pub fn apply<K: Kind>(&mut self, object: K, now: Timestamp) -> bool {
        let key = K::key(object.meta());
        let Some(row) = object.row(&mut self.shared, now) else { return K::table(self).remove(&key).is_some() };
        match K::table(self).get_mut(&key) {
            Some(old) => K::update(old, row, now),
            None => K::table(self).insert(key, row).is_none(),
        }
    }

    /// How many pods a ReplicaSet or Job wants, given as `namespace/Kind/name`. Zero for any other workload.
    pub fn wanted_by(&self, workload: &str) -> usize {
        let by_job = || self.jobs.get(&key_of(workload, "Job")?).copied();
        self.replica_set(workload).map(|set| set.replicas).or_else(by_job).unwrap_or(0)
    }

    pub fn replica_set(&self, workload: &str) -> Option<ReplicaSet> {
        self.replica_sets.get(&key_of(workload, "ReplicaSet")?).copied()
    }

    /// Whether a Machine has this name, even one that cannot be read.
    pub fn has_machine(&self, name: &str) -> bool {
        self.machines.contains_key(name) || self.unreadable.contains_key(&("Machine".into(), name.into()))
    }

    pub fn machine_of_node(&self, node: &str) -> Option<&Machine> {
        let is_its = |machine: &&Machine| machine.node_name() == node;
        self.machines.get(node).filter(is_its).or_else(|| self.machines.values().find(is_its))
    }

    pub fn pods_of(&self, namespace: &str) -> impl Iterator<Item = &Pod> {
        // '0' follows '/'.
        self.pods.range(format!("{namespace}/")..format!("{namespace}0")).map(|(_, pod)| &**pod)
    }

    pub fn delete<K: Kind>(&mut self, metadata: &ObjectMeta) -> bool {
        let key = (K::kind(&()).into_owned(), K::key(metadata));
        self.unreadable.remove(&key).is_some() | K::table(self).remove(&key.1).is_some()
    }

    /// Drops every object of this kind whose key is not to be kept.
    pub fn retain<K: Kind>(&mut self, keep: impl Fn(&str) -> bool) {
        self.unreadable.retain(|(kind, key), _| *kind != K::kind(&()) || keep(key));
        K::table(self).retain(|key, _| keep(key));
    }
}

/// `namespace/name`, if the workload is of this kind.
fn key_of(workload: &str, kind: &str) -> Option<String> {
    let (namespace, rest) = workload.split_once('/')?;
    let name = rest.strip_prefix(kind)?.strip_prefix('/')?;
    Some(format!("{namespace}/{name}"))
}

macro_rules! kind {
    ($kind:ty, $table:ident: $row:ty, |$object:ident, $shared:pat_param, $now:pat_param| $narrow:expr $(, $more:item)*) => {
        impl Kind for $kind {
            type Row = $row;

            fn table(cluster: &mut Cluster) -> &mut Table<$row> {
                &mut cluster.$table
            }

            fn row(self, $shared: &mut Shared, $now: Timestamp) -> Option<$row> {
                let $object = self;
                $narrow
            }

            $($more)*
        }
    };
}

kind!(NodePool, pools: NodePool, |pool, _, _| Some(without_bookkeeping(pool)),
    fn update(old: &mut Self, new: Self, _: Timestamp) -> bool { keep_newer(old, new) });
kind!(Machine, machines: Machine, |machine, _, _| Some(without_bookkeeping(machine)),
    fn update(old: &mut Self, new: Self, _: Timestamp) -> bool { keep_newer(old, new) });
kind!(NodeProfile, profiles: NodeProfile, |profile, _, _| Some(without_bookkeeping(profile)));
kind!(core::Node, nodes: Node, |node, _, _| Some(Node::new(&node)),
fn update(old: &mut Node, mut new: Node, now: Timestamp) -> bool {
    new.last_seen_ready = if old.ready && !new.ready { Some(now) } else { old.last_seen_ready };
    std::mem::replace(old, new) != *old
});
kind!(coordination::Lease, leases: Lease, |lease, _, now| Some(Lease::new(&lease, now)),
    // Renewals are most of an idle cluster's traffic. Only a node that comes back to life is news.
    fn update(old: &mut Lease, new: Lease, now: Timestamp) -> bool {
        if new.renewal == old.renewal {
            return false;
        }
        let is_back = old.fresh_until <= now || !old.seen_renewed;
        let renewed_since = if is_back { now } else { old.renewed_since };
        *old = Lease { seen_renewed: true, renewed_since, ..new };
        is_back
    },
    // After a start, every node's first renewal is news.
    fn is_urgent(&self) -> bool { false },
    fn key(metadata: &ObjectMeta) -> String { metadata.name.clone().unwrap_or_default() });
kind!(core::Pod, pods: Box<Pod>, |pod, shared, now| Pod::new(&pod, shared, now).map(Box::new),
    fn update(old: &mut Box<Pod>, new: Box<Pod>, _: Timestamp) -> bool { update_pod(old, *new) },
    fn is_urgent(&self) -> bool { is_unschedulable(self) });
kind!(apps::DaemonSet, daemons: Box<Pod>, |set, shared, now| Pod::new(&daemon_pod(set)?, shared, now).map(Box::new));
kind!(apps::ReplicaSet, replica_sets: ReplicaSet, |set, _, _| ReplicaSet::new(set),
    fn is_urgent(&self) -> bool { false });
kind!(apps::Deployment, lone_deployments: (), |deployment, _, _| is_lone_and_surges(&deployment.spec?).then_some(()),
    fn is_urgent(&self) -> bool { false });
kind!(batch::Job, jobs: usize, |job, _, _| positive(job_width(&job)),
    fn is_urgent(&self) -> bool { false });
kind!(policy::v1::PodDisruptionBudget, budgets: DisruptionBudget, |budget, _, _| Some(DisruptionBudget::new(&budget)),
    fn is_urgent(&self) -> bool { false });
kind!(core::Namespace, namespaces: Labels, |namespace, _, _| namespace.metadata.labels);
kind!(core::PersistentVolumeClaim, claims: Claim, |claim, _, _| Some(Claim::new(&claim)));
kind!(core::PersistentVolume, volumes: Volume, |volume, _, _| Some(Volume::new(&volume)));
kind!(storage::StorageClass, storage_classes: StorageClass, |class, _, _| Some(StorageClass::new(&class)));
kind!(storage::CSINode, volume_limits: VolumeLimits, |node, _, _| Some(volume_limits(&node)));
kind!(storage::VolumeAttachment, attachments: Attachment, |attachment, _, _| Some(Attachment {
    node: attachment.spec.node_name,
    volume: attachment.spec.source.persistent_volume_name,
}));
kind!(EndpointSlice, api_endpoints: Vec<SocketAddr>, |slice, _, _| ready_endpoints(slice));

/// `None` if there is none.
pub fn ready_endpoints(slice: EndpointSlice) -> Option<Vec<SocketAddr>> {
    let port = slice.ports?.first()?.port?.try_into().ok()?;
    let ready = slice
        .endpoints
        .iter()
        .filter(|endpoint| endpoint.conditions.as_ref().is_none_or(|state| state.ready != Some(false)));
    let addresses = ready.flat_map(|endpoint| &endpoint.addresses).filter_map(|address| address.parse().ok());
    let endpoints: Vec<_> = addresses.map(|address| SocketAddr::new(address, port)).collect();
    (!endpoints.is_empty()).then_some(endpoints)
}

fn without_bookkeeping<K: Resource>(mut object: K) -> K {
    object.meta_mut().managed_fields = None;
    object
}

/// The scaler stores the answers to its own writes, so a watch may still deliver an older version.
fn keep_newer<K: Resource + PartialEq>(old: &mut K, new: K) -> bool {
    let version = |object: &K| object.meta().resource_version.as_ref()?.parse::<u128>().ok();
    let outdated = version(&new).zip(version(old)).is_some_and(|(new, old)| new < old);
    !outdated && std::mem::replace(old, new) != *old
}

fn update_pod(old: &mut Pod, mut new: Pod) -> bool {
    if let (Binding::Unschedulable { seen: first }, Binding::Unschedulable { seen }) = (&old.binding, &mut new.binding)
        && old.uid == new.uid
    {
        *seen = *first;
    }
    std::mem::replace(old, new) != *old
}

fn is_lone_and_surges(spec: &apps::DeploymentSpec) -> bool {
    let strategy = spec.strategy.clone().unwrap_or_default();
    let surges = match strategy.rolling_update.and_then(|update| update.max_surge) {
        None => true,
        Some(IntOrString::Int(count)) => count > 0,
        // A share is rounded up.
        Some(IntOrString::String(share)) => share.trim_end_matches('%').parse::<u32>().is_ok_and(|percent| percent > 0),
    };
    spec.replicas.unwrap_or(1) == 1 && strategy.type_.as_deref() != Some("Recreate") && surges
}

fn positive(count: i32) -> Option<usize> {
    usize::try_from(count).ok().filter(|count| *count > 0)
}

/// How many pods a Job wants at once.
pub fn job_width(job: &batch::Job) -> i32 {
    let Some(spec) = job.spec.as_ref().filter(|spec| spec.suspend != Some(true)) else { return 0 };
    let status = job.status.clone().unwrap_or_default();
    let mut conditions = status.conditions.iter().flatten();
    if conditions.any(|c| ["Complete", "Failed"].contains(&c.type_.as_str()) && c.status == "True") {
        return 0;
    }
    let left = spec.completions.map_or(i32::MAX, |total| total.saturating_sub(status.succeeded.unwrap_or(0)));
    spec.parallelism.unwrap_or(1).min(left)
}

/// The pod that `owner` would make from `template`.
pub fn pod_from<K: Resource<DynamicType = ()>>(owner: &K, name: String, template: core::PodTemplateSpec) -> core::Pod {
    let reference = OwnerReference {
        kind: K::kind(&()).into(),
        name: owner.name_any(),
        controller: Some(true),
        ..Default::default()
    };
    let metadata = ObjectMeta {
        name: Some(name),
        namespace: owner.namespace(),
        owner_references: Some(vec![reference]),
        ..template.metadata.unwrap_or_default()
    };
    core::Pod { metadata, spec: template.spec, status: None }
}

fn daemon_pod(mut set: apps::DaemonSet) -> Option<core::Pod> {
    let template = set.spec.take().filter(|_| set.metadata.deletion_timestamp.is_none())?.template;
    let mut pod = pod_from(&set, set.name_any(), template);
    // The DaemonSet controller adds these to every pod.
    let conditions = ["not-ready", "unreachable", "disk-pressure", "memory-pressure", "pid-pressure", "unschedulable"];
    pod.spec.as_mut()?.tolerations.get_or_insert_default().extend(conditions.map(|condition| core::Toleration {
        key: Some(format!("node.kubernetes.io/{condition}")),
        operator: Some("Exists".into()),
        ..Default::default()
    }));
    Some(pod)
}
