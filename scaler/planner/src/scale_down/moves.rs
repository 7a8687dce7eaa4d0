//! Moves pods off nodes in the model, and back.

use foldhash::HashMap;
use muster_model::{PodId, bytes_text, cores_text};

use crate::{
    cluster_state::needs_room_elsewhere,
    scheduling::{NodeId, NodeIndex, NodeInfo, PodInfo, Scheduler, place_all},
};

/// Where pods are meant to go, if they still fit there.
pub type Hints = HashMap<PodId, NodeId>;

pub struct Move<'a> {
    closed: Vec<(NodeId, NodeInfo<'a>)>,
    pub from: Vec<(PodId, NodeId)>,
    pub to: Vec<(PodId, NodeId)>,
}

/// Why pods cannot be moved.
#[derive(Clone, Copy)]
pub enum Objection {
    NoRoom(PodId),
    /// It and all its replicas would be on one node, and prefer not to be.
    Together(PodId),
}

impl<'a> Move<'a> {
    /// Closes the nodes and lifts their pods. The nodes remain topology domains, as they do during a real drain.
    pub fn out_of(scheduler: &mut Scheduler<'a>, nodes: &[NodeId]) -> Self {
        let closed = nodes.iter().map(|&node| (node, scheduler.nodes()[node].clone())).collect();
        let from: Vec<_> = nodes.iter().flat_map(|&node| movers(scheduler, node).map(move |pod| (pod, node))).collect();
        from.iter().for_each(|&(pod, node)| scheduler.evict(pod, node));
        nodes.iter().for_each(|&node| scheduler.close(node));
        Self { closed, from, to: Vec::new() }
    }

    pub fn pods(&self) -> Vec<PodId> {
        self.from.iter().map(|(pod, _)| *pod).collect()
    }

    /// Places the pods as hinted, and the rest on the first of `targets` that takes them.
    pub fn settle(
        &mut self,
        scheduler: &mut Scheduler<'a>,
        hints: &Hints,
        targets: &mut NodeIndex<'a>,
    ) -> Result<(), Objection> {
        let pod_infos = scheduler.pods;
        let mut pods = self.pods();
        let is_unknown = |pod: &&PodId| {
            pod_infos[**pod].pod.needs.unmodelled.is_some() || pod_infos[**pod].storage.problem.is_some()
        };
        if let Some(&pod) = pods.iter().find(is_unknown) {
            return Err(Objection::NoRoom(pod));
        }
        pod_infos.rank(&mut pods);
        if !hints.is_empty() {
            pods = place_all(pods, pod_infos, |pod| {
                let found = scheduler.first_fit(pod, hints.get(&pod).copied());
                self.place(scheduler, pod, found)
            });
        }
        let mut hopeless = None;
        let left = place_all(pods, pod_infos, |pod| {
            if hopeless.is_some() {
                return false;
            }
            let found = find_room(scheduler, pod, &targets.open_to(&pod_infos[pod].pod.needs));
            if found.is_none() && !pod_infos[pod].links.waits_for_others() {
                hopeless = Some(pod);
            }
            self.place(scheduler, pod, found)
        });
        match hopeless.or(left.first().copied()) {
            Some(pod) => Err(Objection::NoRoom(pod)),
            None => self.gathered(scheduler).map_or(Ok(()), |pod| Err(Objection::Together(pod))),
        }
    }

    fn place(&mut self, scheduler: &mut Scheduler, pod: PodId, node: Option<NodeId>) -> bool {
        let Some(node) = node else { return false };
        scheduler.place(pod, node);
        self.to.push((pod, node));
        true
    }

    /// A pod whose replicas prefer to be apart, were so, and now are all on one node.
    fn gathered(&self, scheduler: &Scheduler) -> Option<PodId> {
        let workload = |pod: PodId| &scheduler.pods[pod].pod.workload;
        let mut moved: Vec<_> =
            self.to.iter().filter(|(pod, _)| scheduler.pods[*pod].pod.needs.prefers_apart).collect();
        moved.dedup_by_key(|(pod, _)| workload(*pod));
        let is_gathered = |&&(pod, target): &&(PodId, NodeId)| {
            let mut others = (0..scheduler.nodes().len()).filter(|&node| node != target);
            if others.any(|node| has_replica(scheduler, node, pod)) {
                return false;
            }
            let origins: Vec<_> = self.from.iter().filter(|(other, _)| workload(*other) == workload(pod)).collect();
            let on_target = scheduler.nodes()[target].pods.iter().filter(|&&other| is_replica(scheduler, other, pod));
            on_target.count() > origins.len() || origins.iter().any(|(_, node)| *node != origins[0].1)
        };
        moved.into_iter().find(is_gathered).map(|(pod, _)| *pod)
    }

    pub fn undo(self, scheduler: &mut Scheduler) {
        self.to.into_iter().for_each(|(pod, node)| scheduler.evict(pod, node));
        self.closed.iter().for_each(|(node, before)| scheduler.reopen(*node, before));
        self.from.into_iter().for_each(|(pod, node)| scheduler.place(pod, node));
    }
}

fn find_room(scheduler: &Scheduler, pod: PodId, nodes: &[NodeId]) -> Option<NodeId> {
    if scheduler.pods[pod].pod.needs.prefers_apart {
        let apart = nodes.iter().copied().filter(|&node| !has_replica(scheduler, node, pod));
        if let Some(node) = scheduler.first_fit(pod, apart) {
            return Some(node);
        }
    }
    scheduler.first_fit(pod, nodes.iter().copied())
}

fn has_replica(scheduler: &Scheduler, node: NodeId, pod: PodId) -> bool {
    scheduler.nodes()[node].pods.iter().any(|&other| is_replica(scheduler, other, pod))
}

fn is_replica(scheduler: &Scheduler, other: PodId, pod: PodId) -> bool {
    let other = scheduler.pods[other].pod;
    other.stops_by.is_none() && other.workload == scheduler.pods[pod].pod.workload
}

/// The pods that need room elsewhere if the node goes.
pub fn movers(scheduler: &Scheduler, node: NodeId) -> impl Iterator<Item = PodId> {
    scheduler.nodes()[node].pods.iter().copied().filter(|&pod| needs_room_elsewhere(scheduler.pods[pod].pod))
}

/// The fuller of CPU and memory, in thousandths.
pub fn load(scheduler: &Scheduler, node: NodeId) -> i64 {
    let node = &scheduler.nodes()[node];
    let used = |all: i64, free: i64| all.saturating_sub(free).saturating_mul(1000) / all.max(1);
    used(node.spec.allocatable.cpu, node.free.cpu).max(used(node.spec.allocatable.memory, node.free.memory))
}

pub fn nowhere_else(info: &PodInfo) -> String {
    let (name, requests) = (info.name, &info.pod.needs.requests);
    match (&info.pod.needs.unmodelled, &info.storage.problem) {
        (Some(what), _) => format!("{name} uses {what}, so Muster cannot tell where else it fits"),
        (_, Some(problem)) => format!("{name} could not start elsewhere: {}", problem.detail),
        _ => format!("{name} ({}, {}) fits on no other node", cores_text(requests.cpu), bytes_text(requests.memory)),
    }
}
