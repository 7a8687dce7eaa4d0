//! Finds room for waiting pods on the nodes that there are.

use std::rc::Rc;

use foldhash::{HashMap, HashSet};
use muster_model::PodId;

use crate::scheduling::{Class, NodeId, NodeIndex, Schedulable, Scheduler, place_all};

#[derive(Clone, Default)]
pub struct Placements {
    /// In an order in which the scheduler accepts them.
    pub placed: Vec<(PodId, NodeId)>,
    pub unplaced: Vec<PodId>,
}

/// First fit that does not ask a node twice. Valid while pods are only added.
pub struct FirstFit<'a> {
    index: NodeIndex<'a>,
    /// By class: the nodes that are open to it, and how many of those, from the first, can never again take it.
    rounds: HashMap<Class<'a>, (Rc<[NodeId]>, usize)>,
}

impl<'a> FirstFit<'a> {
    pub fn new(scheduler: &Scheduler<'a>, order: impl IntoIterator<Item = NodeId>) -> Self {
        Self { index: scheduler.index(order), rounds: HashMap::default() }
    }

    pub fn find(&mut self, scheduler: &Scheduler<'a>, pod: PodId) -> Option<NodeId> {
        let info = &scheduler.pods[pod];
        let (nodes, passed) =
            self.rounds.entry(scheduler.class_of(pod)).or_insert_with(|| (self.index.open_to(&info.pod.needs), 0));
        let is_out = |&&id: &&NodeId| {
            let node = &scheduler.nodes()[id];
            !info.pod.needs.requests.fits_in(&node.free)
                || scheduler.admits(pod, node).is_err()
                || (!info.links.waits_for_others() && scheduler.suits(pod, id).is_err())
        };
        *passed += nodes[*passed..].iter().take_while(is_out).count();
        scheduler.first_fit(pod, nodes[*passed..].iter().copied())
    }
}

/// A pod goes to the server that was bought for it if it can. That keeps a tight packing, which first fit would lose.
pub fn place(
    scheduler: &mut Scheduler,
    pods: &[PodId],
    nominations: &HashMap<PodId, NodeId>,
    unneeded: &HashSet<NodeId>,
) -> Placements {
    if pods.is_empty() {
        return Placements::default();
    }
    let mut first_fit = FirstFit::new(scheduler, order(scheduler, nominations, unneeded));
    let (pod_infos, mut placed) = (scheduler.pods, Vec::new());
    let mut left = pods.to_vec();
    for anywhere in [false, true] {
        left = place_all(left, pod_infos, |pod| {
            let mut found = scheduler.first_fit(pod, nominations.get(&pod).copied());
            if found.is_none() && anywhere {
                found = first_fit.find(scheduler, pod);
            }
            let Some(node) = found else { return false };
            scheduler.place(pod, node);
            placed.push((pod, node));
            true
        });
    }
    Placements { placed, unplaced: left }
}

/// Nodes that stay anyway come first. Servers on their way are ordered by what does not change once they have names.
fn order(scheduler: &Scheduler, nominations: &HashMap<PodId, NodeId>, unneeded: &HashSet<NodeId>) -> Vec<NodeId> {
    let mut first_nominee = vec![PodId::MAX; scheduler.nodes().len()];
    nominations.iter().for_each(|(&pod, &node)| first_nominee[node] = first_nominee[node].min(pod));
    let mut order: Vec<_> =
        (0..scheduler.nodes().len()).filter(|&node| scheduler.nodes()[node].schedulable != Schedulable::No).collect();
    order.sort_by_key(|&id| {
        let node = &scheduler.nodes()[id];
        let if_coming =
            if node.schedulable == Schedulable::Soon { Some((first_nominee[id], &node.spec.bought_as)) } else { None };
        (if_coming, unneeded.contains(&id))
    });
    order
}
