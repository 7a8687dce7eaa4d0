//! Nodes with pods on them, real or planned.

use std::{collections::BTreeMap, rc::Rc};

use foldhash::HashMap;
use jiff::Timestamp;
use muster_model::PodId;
use muster_shared::resources::Refusal;

use super::{
    FailedFilter, NodeId, NodeIndex, NodeInfo, PodInfo, PodInfos, Schedulable, TallyId,
    topology::{Position, TopologyCounts},
};

/// Equal for pods that any one node treats alike.
pub type Class<'a> = (usize, Option<&'a str>);

/// By workload: the pools that have refused it, and how.
pub type Refusals = BTreeMap<String, Vec<RefusedBy>>;

/// Servers of one pool that did not take a workload's pods.
pub struct RefusedBy {
    pub pool: String,
    pub refusal: Refusal,
    /// Until then, no other server like them counts either.
    pub paused_until: Option<Timestamp>,
}

impl RefusedBy {
    fn rules_out(&self, node: &NodeInfo) -> bool {
        let Some((pool, server_type)) = &node.spec.bought_as else { return false };
        let is_alike = *pool == self.pool && self.refusal.server_type.as_ref().is_none_or(|own| own == server_type);
        is_alike && (self.paused_until.is_some() || self.refusal.machines.contains(&node.spec.name))
    }
}

#[derive(Clone)]
pub struct Scheduler<'a> {
    pub pods: &'a PodInfos<'a>,
    pub refusals: Rc<Refusals>,
    nodes: Vec<NodeInfo<'a>>,
    counts: TopologyCounts,
    /// Only of the pods that prefer to be apart from their replicas.
    nodes_of_pods: HashMap<PodId, NodeId>,
}

impl<'a> Scheduler<'a> {
    pub fn new(pods: &'a PodInfos<'a>) -> Self {
        Self {
            pods,
            refusals: Rc::default(),
            nodes: Vec::new(),
            counts: TopologyCounts::new(&pods.topology),
            nodes_of_pods: HashMap::default(),
        }
    }

    pub fn nodes(&self) -> &[NodeInfo<'a>] {
        &self.nodes
    }

    pub fn set_schedulable(&mut self, node: NodeId, schedulable: Schedulable) {
        self.nodes[node].schedulable = schedulable;
    }

    /// Closes a node as a drain does. Its taint takes it out of the spread constraints that honour taints.
    pub fn close(&mut self, node: NodeId) {
        let position = self.pods.topology.when_drained(&self.nodes[node].position);
        self.set_position(node, position);
        self.set_schedulable(node, Schedulable::No);
    }

    /// Undoes [`Self::close`], given the node as it was.
    pub fn reopen(&mut self, node: NodeId, before: &NodeInfo) {
        self.set_position(node, before.position.clone());
        self.set_schedulable(node, before.schedulable);
    }

    fn set_position(&mut self, id: NodeId, position: Rc<Position>) {
        if !Rc::ptr_eq(&position, &self.nodes[id].position) {
            let mut node = self.nodes[id].clone();
            self.count_node(id, &node, -1);
            node.position = position;
            self.count_node(id, &node, 1);
            self.nodes[id] = node;
        }
    }

    /// Adds a node, with the pods that are on it.
    pub fn push(&mut self, node: NodeInfo<'a>) -> NodeId {
        let id = self.nodes.len();
        self.count_node(id, &node, 1);
        self.nodes.push(node);
        id
    }

    /// Takes back the node that was added last.
    pub fn pop(&mut self) {
        if let Some(node) = self.nodes.pop() {
            self.count_node(self.nodes.len(), &node, -1);
        }
    }

    fn count_node(&mut self, id: NodeId, node: &NodeInfo, step: i32) {
        self.counts.count_node(&self.pods.topology, id, &node.position, step);
        for &pod in &node.pods {
            self.count_pod(pod, id, &node.position, step);
        }
    }

    fn count_pod(&mut self, pod: PodId, node: NodeId, position: &Position, step: i32) {
        let info = &self.pods[pod];
        self.counts.count_pod(&self.pods.topology, &info.links, info.pod, node, position, step);
        if info.apart_from.is_empty() {
            return;
        }
        if step > 0 {
            self.nodes_of_pods.insert(pod, node);
        } else {
            self.nodes_of_pods.remove(&pod);
        }
    }

    /// Where a pod is that prefers to be apart from its replicas.
    pub fn node_of(&self, pod: PodId) -> Option<NodeId> {
        self.nodes_of_pods.get(&pod).copied()
    }

    pub fn place(&mut self, pod: PodId, node: NodeId) {
        self.nodes[node].take(pod, self.pods);
        self.count_pod(pod, node, &self.nodes[node].position.clone(), 1);
    }

    pub fn evict(&mut self, pod: PodId, node: NodeId) {
        self.nodes[node].release(pod, self.pods);
        self.count_pod(pod, node, &self.nodes[node].position.clone(), -1);
    }

    pub fn class_of(&self, pod: PodId) -> Class<'a> {
        let PodInfo { class, pod, .. } = &self.pods[pod];
        (*class, Some(pod.recurring_workload()).filter(|workload| self.refusals.contains_key(*workload)))
    }

    /// The filters that look at one node alone. The node need not be in this scheduler.
    pub fn admits(&self, pod: PodId, node: &NodeInfo) -> Result<(), FailedFilter> {
        node.is_open_to_pod(&self.pods[pod].pod.needs)?;
        self.has_room_for(pod, node)
    }

    /// The rest of those, for an open node that a [`NodeIndex`] has named.
    pub fn has_room_for(&self, pod: PodId, node: &NodeInfo) -> Result<(), FailedFilter> {
        let info = &self.pods[pod];
        node.has_room_for(info)?;
        let refused =
            self.refusals.get(info.pod.recurring_workload()).is_some_and(|all| all.iter().any(|by| by.rules_out(node)));
        if refused { Err(FailedFilter::Refused) } else { Ok(()) }
    }

    /// The filters that depend on where other pods are.
    pub fn suits(&self, pod: PodId, node: NodeId) -> Result<(), FailedFilter> {
        self.counts.check(&self.pods.topology, &self.pods[pod].links, node, &self.nodes[node].position)
    }

    pub fn check(&self, pod: PodId, node: NodeId) -> Result<(), FailedFilter> {
        self.admits(pod, &self.nodes[node])?;
        self.suits(pod, node)
    }

    /// Checks a node that does not exist yet, whose arrival may itself add a topology domain.
    pub fn check_new(&mut self, pod: PodId, node: &NodeInfo<'a>) -> Result<(), FailedFilter> {
        self.admits(pod, node)?;
        self.suits_new(pod, node)
    }

    pub fn suits_new(&mut self, pod: PodId, node: &NodeInfo<'a>) -> Result<(), FailedFilter> {
        let (topology, links) = (&self.pods.topology, &self.pods[pod].links);
        if links.is_free() {
            return Ok(());
        }
        let brings_no_pod_that_counts = node.pods.iter().all(|&pod| self.pods[pod].links.counted_in.is_empty());
        if brings_no_pod_that_counts && self.counts.has_domains(topology, links, self.nodes.len(), &node.position) {
            return self.counts.check(topology, links, self.nodes.len(), &node.position);
        }
        let id = self.push(node.clone());
        let verdict = self.suits(pod, id);
        self.pop();
        verdict
    }

    pub fn index(&self, nodes: impl IntoIterator<Item = NodeId>) -> NodeIndex<'a> {
        NodeIndex::new(nodes.into_iter().map(|node| (node, self.nodes[node].spec.clone())))
    }

    pub fn first_fit(&self, pod: PodId, nodes: impl IntoIterator<Item = NodeId>) -> Option<NodeId> {
        let requests = &self.pods[pod].pod.needs.requests;
        // Room is the cheapest test, and on a busy cluster the one that fails.
        nodes.into_iter().find(|&node| requests.fits_in(&self.nodes[node].free) && self.check(pod, node).is_ok())
    }

    /// For a spread over fewer nodes than its `minDomains`: how many pods the nodes that it lacks would take at first.
    pub fn pods_for_lacking_nodes(&self, pod: PodId) -> Option<(TallyId, usize)> {
        self.counts.pods_for_lacking_nodes(&self.pods.topology, &self.pods[pod].links)
    }

    /// The most pods that a spread constraint allows on one new node, if the existing nodes set a bound.
    pub fn spread_caps(&self, pod: PodId) -> impl Iterator<Item = (TallyId, u32)> {
        self.counts.node_caps(&self.pods.topology, &self.pods[pod].links)
    }
}

/// Calls `place` on each pod, and again on those that failed while any succeeds: one pod's place can be
/// what another's affinity or spread was waiting for. Returns the pods that found none.
pub fn place_all(mut waiting: Vec<PodId>, pods: &PodInfos, mut place: impl FnMut(PodId) -> bool) -> Vec<PodId> {
    let mut is_first_round = true;
    loop {
        let before = waiting.len();
        waiting.retain(|&pod| {
            let is_worth_trying = is_first_round || pods[pod].links.waits_for_others();
            !(is_worth_trying && place(pod))
        });
        if waiting.len() == before {
            return waiting;
        }
        is_first_round = false;
    }
}
