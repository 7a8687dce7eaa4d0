//! Pods, joined with what the rest of the cluster says about them.

use std::{
    iter::{repeat, repeat_n},
    ops::{Index, Range},
    rc::Rc,
    sync::Arc,
};

use foldhash::HashMap;
use muster_model::{Controller, NamedPod, Pod, PodId, Resources, SafeToEvict, Snapshot};

use super::{
    longhorn::InstanceManager,
    storage::{Storage, users_of_claims},
    topology::{Links, Position, TallyId, Topology},
};

#[derive(Clone)]
pub struct PodInfo<'a> {
    /// `namespace/name`.
    pub name: &'a str,
    pub pod: &'a Pod,
    pub storage: Rc<Storage<'a>>,
    pub links: Rc<Links>,
    /// Itself and its replicas, if they prefer to be apart.
    pub apart_from: Rc<[PodId]>,
    /// Whether a plan may give its room to a pod that preempts.
    pub yields_its_room: bool,
    pub is_short_run: bool,
    /// Equal for pods with the same needs, ties, kinds of volume and right to preempt.
    pub(super) class: usize,
}

/// Every pod of the cluster in the order of their names, then one for each DaemonSet.
pub struct PodInfos<'a> {
    all: Vec<PodInfo<'a>>,
    pods: usize,
    /// In the order of the DaemonSets.
    daemon_requests: Vec<Resources>,
    pub(super) instance_manager: Option<InstanceManager<'a>>,
    pub(super) topology: Topology<'a>,
}

impl<'a> PodInfos<'a> {
    pub fn new(snapshot: &Snapshot<'a>) -> Self {
        let cluster = snapshot.cluster;
        let daemons = || cluster.daemons.iter().map(|(name, pod)| NamedPod { name, pod });
        let alike = &snapshot.pod_index.alike;
        let first_pods = alike.iter().map(|ids| snapshot.pods[ids.start]).chain(daemons());
        let (topology, links) = Topology::new(first_pods.map(|named| named.pod), &cluster.namespaces);
        let counts = alike.iter().map(Range::len).chain(repeat(1));
        let links = links.iter().zip(counts).flat_map(|(links, count)| repeat_n(links, count));

        let users = users_of_claims(cluster);
        let (apart, nobody) = (replicas_that_prefer_apart(snapshot), Rc::<[PodId]>::default());
        let (mut classes, no_storage) = (HashMap::default(), Rc::<Storage>::default());
        let mut all = Vec::<PodInfo>::with_capacity(cluster.pods.len() + cluster.daemons.len());
        for (NamedPod { name, pod }, links) in snapshot.pods.iter().copied().chain(daemons()).zip(links) {
            let yields_its_room = yields_its_room(snapshot, pod);
            // Replicas have neighbouring names, so most pods are like the one before.
            let is_alike = |last: &&PodInfo| {
                let has_no_claims = pod.claims.is_empty() && last.pod.claims.is_empty();
                let is_replica = Arc::ptr_eq(&pod.workload, &last.pod.workload);
                has_no_claims
                    && is_replica
                    && pod.preempts == last.pod.preempts
                    && Arc::ptr_eq(&pod.needs, &last.pod.needs)
                    && Rc::ptr_eq(links, &last.links)
            };
            if let Some(last) = all.last().filter(is_alike) {
                all.push(PodInfo {
                    name,
                    pod,
                    is_short_run: snapshot.is_short_run(pod),
                    yields_its_room,
                    ..last.clone()
                });
                continue;
            }
            let storage = if pod.claims.is_empty() {
                no_storage.clone()
            } else {
                Rc::new(Storage::new(NamedPod { name, pod }, cluster, &users))
            };
            let drivers: Vec<_> = storage.attachments.iter().map(|(driver, _)| *driver).collect();
            let needs_drivers = !drivers.is_empty() && pod.node().is_some();
            let volumes = (storage.reach.clone(), drivers, needs_drivers);
            let key = (Arc::as_ptr(&pod.needs), Rc::as_ptr(links), volumes, pod.preempts);
            let next = classes.len();
            let class = *classes.entry(key).or_insert(next);
            let replicas = if pod.needs.prefers_apart { apart.get(pod.workload.as_str()) } else { None };
            all.push(PodInfo {
                name,
                pod,
                storage,
                links: links.clone(),
                apart_from: replicas.unwrap_or(&nobody).clone(),
                is_short_run: snapshot.is_short_run(pod),
                yields_its_room,
                class,
            });
        }
        Self {
            all,
            pods: cluster.pods.len(),
            daemon_requests: daemon_requests(snapshot),
            instance_manager: InstanceManager::find(snapshot),
            topology,
        }
    }

    pub fn daemons(&self) -> Range<PodId> {
        self.pods..self.all.len()
    }

    /// The room that it takes, or that a DaemonSet's next pod will.
    pub fn requests(&self, id: PodId) -> &Resources {
        id.checked_sub(self.pods).map_or(&self[id].pod.needs.requests, |daemon| &self.daemon_requests[daemon])
    }

    /// Puts the most important pods first, and among equals the largest, which are the hardest to place.
    pub fn rank(&self, pods: &mut [PodId]) {
        pods.sort_by_cached_key(|&id| {
            let Pod { priority, needs, .. } = self[id].pod;
            // A core weighs as much as 2 GiB, as in most server types.
            let size = needs.requests.cpu.saturating_mul(2 << 20).saturating_add(needs.requests.memory);
            (std::cmp::Reverse((*priority, size)), id)
        });
    }

    /// Whether this pod's rules see both nodes in the same topology domains, other than the node itself.
    pub fn same_zones(&self, pod: PodId, positions: [&Position; 2]) -> bool {
        self.topology.same_zones(&self[pod].links, positions)
    }

    /// Whether any rule, its own or another pod's, cares in which zone or other shared domain it is.
    pub fn minds_zones(&self, pod: PodId) -> bool {
        self.topology.zone_tallies(&self[pod].links).next().is_some()
    }

    pub fn is_per_node(&self, tally: TallyId) -> bool {
        self.topology.is_per_node(tally)
    }
}

impl<'a> Index<PodId> for PodInfos<'a> {
    type Output = PodInfo<'a>;

    fn index(&self, id: PodId) -> &PodInfo<'a> {
        &self.all[id]
    }
}

/// Preemption respects neither annotations nor budgets, and cannot end a pod that is stuck in stopping.
fn yields_its_room<'a>(snapshot: &Snapshot<'a>, pod: &'a Pod) -> bool {
    pod.is_expendable()
        && pod.controller != Controller::Node
        && pod.stops_by.is_none()
        && !matches!(pod.safe_to_evict, SafeToEvict::No { .. })
        && snapshot.budgets.of(pod).is_none()
}

/// A LimitRange, a vertical autoscaler or an injected sidecar makes a pod ask for more than its template does.
fn daemon_requests(snapshot: &Snapshot) -> Vec<Resources> {
    let mut newest = HashMap::<&str, &Pod>::default();
    let serving = snapshot.pods_among(&snapshot.pod_index.serving_their_node).map(|named| named.pod);
    for pod in serving.filter(|pod| pod.controller == Controller::Node) {
        let known = newest.entry(pod.workload.as_str()).or_insert(pod);
        if pod.created > known.created {
            *known = pod;
        }
    }
    let of_daemon = |template: &Pod| {
        let mut requests = template.needs.requests.clone();
        if let Some(pod) = newest.get(template.workload.as_str()) {
            requests.raise_to(&pod.needs.requests);
        }
        requests
    };
    snapshot.cluster.daemons.values().map(|template| of_daemon(template)).collect()
}

/// By workload.
fn replicas_that_prefer_apart<'a>(snapshot: &Snapshot<'a>) -> HashMap<&'a str, Rc<[PodId]>> {
    let mut by_workload = HashMap::<_, Vec<_>>::default();
    for alike in &snapshot.pod_index.alike {
        let first = snapshot.pods[alike.start].pod;
        if first.needs.prefers_apart {
            let running = alike.clone().filter(|&id| snapshot.pods[id].pod.stops_by.is_none());
            by_workload.entry(first.workload.as_str()).or_default().extend(running);
        }
    }
    by_workload.into_iter().map(|(workload, pods)| (workload, pods.into())).collect()
}
