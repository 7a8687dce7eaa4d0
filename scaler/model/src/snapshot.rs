//! Everything that a decision may depend on. It is put together for one plan, and then only read.

use std::{collections::BTreeMap, sync::OnceLock};

use foldhash::HashMap;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use muster_shared::{
    drain::OVERDUE,
    keys,
    resources::{Machine, NodePool, NodeProfileSpec},
    values::Period,
};

use crate::{
    api_outage::ApiOutage,
    calendar::Calendar,
    cloud::Cloud,
    cluster::{Budgets, Cluster, Controller, NamedPod, Pod},
    control_plane::ControlPlane,
    decisions::Saving,
    pod_index::{PodId, PodIndex},
    settings::Settings,
};

/// A kubelet renews its Lease every ten seconds.
const LONG_SILENCE: Period = Period::minutes(1);

pub struct Snapshot<'a> {
    /// From the flags.
    pub settings: &'a Settings,
    /// From the watches.
    pub cluster: &'a Cluster,
    /// From single requests.
    pub api_server: &'a ApiServer,
    /// From the provider.
    pub cloud: Cloud,
    /// From the loop. A command has only the outage, from the Lease.
    pub memory: Memory,
    pub source: Source,
    pub now: Timestamp,

    // The rest follows from those.
    pub control_plane: ControlPlane,
    pub budgets: Budgets<'a>,
    /// In the order of their names.
    pub pods: Vec<NamedPod<'a>>,
    pub pod_index: PodIndex<'a>,
    /// Sorted when it is first needed, which in most passes is never.
    pods_by_workload: OnceLock<Vec<PodId>>,
    local_volumes: HashMap<&'a str, &'a str>,
    longhorn_budgets: HashMap<&'a str, &'a str>,
    profile_hashes: HashMap<&'a str, String>,
    calendars: HashMap<&'a str, Calendar>,
    empty_calendar: Calendar,
    default_profile_hash: String,
}

/// Two facts that are not worth a watch.
#[derive(Clone, Debug, Default)]
pub struct ApiServer {
    /// Whether one of Muster's CRDs is being deleted, which takes every object of that kind with it.
    pub uninstalling: bool,
    /// Its own version, once that matters.
    pub version: Option<String>,
}

/// What the running scaler knows from its earlier passes. All of it may be lost.
#[derive(Clone, Debug, Default)]
pub struct Memory {
    /// Why pods cannot be given tolerations for now.
    pub steering_failure: Option<String>,
    /// The UIDs of the pods that the API server has lately refused to release from their ReplicaSets.
    pub refused_releases: Vec<String>,
    /// By machine: what the API server answered to its last round of evictions, if it refused one.
    pub eviction_refusals: BTreeMap<String, String>,
    /// What the last search for cheaper servers found.
    pub last_saving: Option<Saving>,
    /// Whether that search is so recent that this pass makes none.
    pub has_just_searched: bool,
    /// The last, however long ago.
    pub api_outage: Option<ApiOutage>,
}

/// Where a snapshot came from.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Source {
    /// Files, in which every pod without a node is waiting.
    #[default]
    Files,
    /// One reading of a live cluster.
    Listing,
    /// The running scaler's watches, which have been whole since this time.
    Watches { complete_since: Timestamp },
}

impl<'a> Snapshot<'a> {
    /// `describe_cloud` gets all other parts.
    pub fn new(
        settings: &'a Settings,
        cluster: &'a Cluster,
        api_server: &'a ApiServer,
        source: Source,
        now: Timestamp,
        describe_cloud: impl FnOnce(&Self) -> Cloud,
    ) -> Self {
        let pods: Vec<_> = cluster.pods.iter().map(|(name, pod)| NamedPod { name, pod }).collect();
        let calendar = |pool: &NodePool| Calendar::of(&pool.spec, now, settings.join_deadline);
        let mut snapshot = Self {
            settings,
            cluster,
            api_server,
            cloud: Cloud::default(),
            memory: Memory::default(),
            source,
            now,
            control_plane: ControlPlane::of(cluster, settings),
            budgets: Budgets::new(&cluster.budgets),
            pod_index: PodIndex::new(&pods),
            pods,
            pods_by_workload: OnceLock::new(),
            local_volumes: crate::cluster::local_volumes(cluster),
            longhorn_budgets: crate::cluster::longhorn_budgets(cluster),
            calendars: cluster.pools.iter().map(|(name, pool)| (name.as_str(), calendar(pool))).collect(),
            empty_calendar: Calendar::default(),
            profile_hashes: cluster.profiles.iter().map(|(name, it)| (name.as_str(), it.spec.hash())).collect(),
            default_profile_hash: NodeProfileSpec::default().hash(),
        };
        snapshot.cloud = describe_cloud(&snapshot);
        snapshot
    }

    /// Whether pods can be made to land where they are planned.
    pub fn can_steer(&self) -> bool {
        self.settings.steering && self.memory.steering_failure.is_none()
    }

    pub fn has_passed(&self, moment: Timestamp) -> bool {
        moment <= self.now
    }

    pub fn has_lasted(&self, period: Period, since: Timestamp) -> bool {
        self.has_passed(period.after(since))
    }

    /// The first of these moments that has yet to come.
    pub fn next_of(&self, moments: impl IntoIterator<Item = Timestamp>) -> Option<Timestamp> {
        moments.into_iter().filter(|moment| *moment > self.now).min()
    }

    /// Where a timer starts. What happened while nobody was watching is unknown.
    pub fn watched(&self, since: Timestamp) -> Timestamp {
        match self.source {
            Source::Watches { complete_since } => since.max(complete_since),
            Source::Files | Source::Listing => since,
        }
    }

    /// The time as the API server stores it, in whole seconds.
    pub fn stamp(&self) -> Time {
        Time(Timestamp::from_second(self.now.as_second()).unwrap_or(self.now))
    }

    /// The pool's `min` and `spare` as they are now, and whether its pods may be evicted.
    pub fn calendar(&self, pool: &str) -> &Calendar {
        self.calendars.get(pool).unwrap_or(&self.empty_calendar)
    }

    pub fn profile_hash(&self, name: &str) -> &str {
        self.profile_hashes.get(name).unwrap_or(&self.default_profile_hash)
    }

    /// By its own name or by its Node's, even if it has yet to be written.
    pub fn machine(&self, name: &str) -> Option<&Machine> {
        let mut unrecorded = self.cloud.unrecorded.values();
        (self.cluster.machine_of_node(name).or(self.cluster.machines.get(name)))
            .or_else(|| unrecorded.find(|machine| machine.name() == name || machine.node_name() == name))
    }

    pub fn pod_id(&self, name: &str) -> Option<PodId> {
        self.pods.binary_search_by_key(&name, |pod| pod.name).ok()
    }

    pub fn pod_ids_on(&self, node: &str) -> &[PodId] {
        self.pod_index.by_node.get(node).map_or(&[], Vec::as_slice)
    }

    pub fn pods_on(&self, node: &str) -> impl Iterator<Item = NamedPod<'a>> {
        self.pods_among(self.pod_ids_on(node))
    }

    pub fn pods_without_node(&self) -> impl Iterator<Item = NamedPod<'a>> {
        self.pods_among(&self.pod_index.without_node)
    }

    pub fn pods_among(&self, ids: &[PodId]) -> impl Iterator<Item = NamedPod<'a>> {
        ids.iter().map(|&id| self.pods[id])
    }

    pub fn pods_of(&self, workload: &str) -> impl Iterator<Item = &'a Pod> {
        let workload_of = |id: &PodId| self.pods[*id].pod.workload.as_str();
        let sorted = self.pods_by_workload.get_or_init(|| {
            let mut ids: Vec<_> = (0..self.pods.len()).collect();
            ids.sort_by_key(workload_of);
            ids
        });
        let first = sorted.partition_point(|id| workload_of(id) < workload);
        let end = sorted.partition_point(|id| workload_of(id) <= workload);
        sorted[first..end].iter().map(|&id| self.pods[id].pod)
    }

    /// When the newest pod of this workload was made.
    pub fn last_created(&self, workload: &str) -> Option<Timestamp> {
        self.pods_of(workload).filter_map(|pod| pod.created).max()
    }

    /// The pods that a drain of this node has to wait for.
    pub fn pods_to_drain(&self, node: &str) -> Vec<NamedPod<'a>> {
        let must_leave = |NamedPod { pod, .. }: &NamedPod| {
            let is_overdue = pod.stops_by.is_some_and(|deadline| self.has_lasted(OVERDUE, deadline));
            pod.controller != Controller::Node && !is_overdue
        };
        self.pods_on(node).filter(must_leave).collect()
    }

    /// Why a pod that is still on this node may not be evicted now.
    pub fn refusing_budget(&self, node: &str) -> Option<String> {
        self.pods_to_drain(node).into_iter().find_map(|pod| self.budgets.allowed().evict(pod).err())
    }

    /// Whether it is a Deployment's only replica, and its successor can be started before it is evicted.
    pub fn can_start_successor_first(&self, pod: &Pod) -> bool {
        let spreads = pod.needs.spread.iter().map(|spread| &spread.term);
        let is_shared = |claim: &String| self.cluster.claims.get(claim).is_some_and(|claim| claim.shared);
        self.settings.steering
            && !self.memory.refused_releases.contains(&pod.uid)
            && pod.ready
            && pod.stops_by.is_none()
            && pod.claims.iter().all(is_shared)
            && !pod.must_be_beside_its_replicas()
            // A rule by zone would count the old pod against its successor.
            && pod.needs.anti_affinity.iter().chain(spreads).all(|term| term.topology_key == keys::HOSTNAME)
            && self.cluster.wanted_by(&pod.workload) == 1
            && pod.deployment().is_some_and(|name| self.cluster.lone_deployments.contains_key(&name))
    }

    /// Those of these pods whose budgets must allow an eviction now, in a drain that saves money.
    pub fn needing_disruptions(&self, pods: &[NamedPod<'a>]) -> Vec<NamedPod<'a>> {
        let is_never_missed = |pod: &'a Pod| self.budgets.want_only_one(pod) && self.can_start_successor_first(pod);
        pods.iter()
            .copied()
            .filter(|named| self.budgets.of(named.pod).is_some() && !is_never_missed(named.pod))
            .collect()
    }

    pub fn is_short_run(&self, pod: &Pod) -> bool {
        pod.short_run_until().is_some_and(|end| !self.has_passed(end))
    }

    /// A volume whose data is on this node's own disk.
    pub fn local_volume(&self, node: &str) -> Option<&'a str> {
        self.local_volumes.get(node).copied()
    }

    /// The budget with which Longhorn guards this node's replicas.
    pub fn longhorn_budget(&self, node: &str) -> Option<&'a str> {
        self.longhorn_budgets.get(node).copied()
    }

    /// By its Lease, since other workers may be able to write a Node's status.
    pub fn is_alive(&self, node: &str) -> bool {
        self.alive_until(node).is_some_and(|until| !self.has_passed(until))
    }

    fn alive_until(&self, node: &str) -> Option<Timestamp> {
        let lease = self.cluster.leases.get(node)?;
        match (self.source, lease.renewal) {
            // A listing cannot wait for a renewal, and deletes nothing, so it trusts the node's clock.
            (Source::Listing, Some(renewal)) if !lease.seen_renewed => Some(LONG_SILENCE.after(renewal)),
            _ => Some(lease.fresh_until),
        }
    }

    /// Whether it is alive by a renewal that was seen, and not merely given the benefit of the doubt.
    pub fn has_shown_life(&self, node: &str) -> bool {
        self.cluster.leases.get(node).is_some_and(|lease| lease.seen_renewed) && self.is_alive(node)
    }
}
