//! Moves pods off nodes in the model, and back.

use muster_model::{PodId, bytes_text, cores_text};

use crate::{
    cluster_state::needs_room_elsewhere,
    scheduling::{NodeId, NodeIndex, PodInfo, Schedulable, Scheduler, place_all},
};

pub struct Move {
    closed: Vec<(NodeId, Schedulable)>,
    from: Vec<(PodId, NodeId)>,
    to: Vec<(PodId, NodeId)>,
}

impl Move {
    /// Closes the nodes and lifts their pods. The nodes remain topology domains, as they do during a real drain.
    pub fn out_of(scheduler: &mut Scheduler, nodes: &[NodeId]) -> Self {
        let closed = nodes.iter().map(|&node| (node, scheduler.nodes()[node].schedulable)).collect();
        let from: Vec<_> = nodes.iter().flat_map(|&node| movers(scheduler, node).map(move |pod| (pod, node))).collect();
        nodes.iter().for_each(|&node| scheduler.set_schedulable(node, Schedulable::No));
        from.iter().for_each(|&(pod, node)| scheduler.evict(pod, node));
        Self { closed, from, to: Vec::new() }
    }

    pub fn pods(&self) -> Vec<PodId> {
        self.from.iter().map(|(pod, _)| *pod).collect()
    }

    /// Places the pods on these nodes. Returns one that found no room.
    pub fn settle<'a>(&mut self, scheduler: &mut Scheduler<'a>, targets: &mut NodeIndex<'a>) -> Option<PodId> {
        let pod_infos = scheduler.pods;
        let mut pods = self.pods();
        pod_infos.rank(&mut pods);
        let mut hopeless = None;
        let left = place_all(pods, pod_infos, |pod| {
            let info = &pod_infos[pod];
            let is_understood = info.pod.needs.unmodelled.is_none() && info.storage.problem.is_none();
            let mut found = None;
            if hopeless.is_none() && is_understood {
                found = scheduler.first_fit(pod, targets.open_to(&info.pod.needs).iter().copied());
            }
            let Some(node) = found else {
                if !info.links.waits_for_others() {
                    hopeless.get_or_insert(pod);
                }
                return false;
            };
            scheduler.place(pod, node);
            self.to.push((pod, node));
            true
        });
        hopeless.or(left.first().copied())
    }

    pub fn undo(self, scheduler: &mut Scheduler) {
        self.to.into_iter().for_each(|(pod, node)| scheduler.evict(pod, node));
        self.from.into_iter().for_each(|(pod, node)| scheduler.place(pod, node));
        self.closed.into_iter().for_each(|(node, schedulable)| scheduler.set_schedulable(node, schedulable));
    }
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
