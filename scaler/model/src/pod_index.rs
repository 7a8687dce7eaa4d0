//! What one walk over all pods has found. In a large cluster such walks are most of a plan's time, since each waits for
//! memory at every pod.

use std::{ops::Range, sync::Arc};

use foldhash::HashMap;

use crate::cluster::{Controller, NamedPod, Pod};

/// A pod's place in the order of their names.
pub type PodId = usize;

/// Every list is ascending.
#[derive(Default)]
pub struct PodIndex<'a> {
    pub by_node: HashMap<&'a str, Vec<PodId>>,
    pub without_node: Vec<PodId>,
    pub serving_their_node: Vec<PodId>,
    pub stopping: Vec<PodId>,
    pub running_once: Vec<PodId>,
    /// All pods, with neighbours together that have the same workload, labels and needs. Replicas have neighbouring
    /// names, so the first of them can speak for the rest.
    pub alike: Vec<Range<PodId>>,
}

impl<'a> PodIndex<'a> {
    pub fn new(pods: &[NamedPod<'a>]) -> Self {
        let mut index = Self::default();
        for (id, &NamedPod { pod, .. }) in pods.iter().enumerate() {
            match pod.node() {
                Some(node) => index.by_node.entry(node).or_default().push(id),
                None => index.without_node.push(id),
            }
            if pod.serves_its_node() {
                index.serving_their_node.push(id);
            }
            if pod.stops_by.is_some() {
                index.stopping.push(id);
            }
            if pod.controller == Controller::Job {
                index.running_once.push(id);
            }
            match index.alike.last_mut() {
                Some(last) if are_alike(pods[last.start].pod, pod) => last.end = id + 1,
                _ => index.alike.push(id..id + 1),
            }
        }
        index
    }
}

fn are_alike(one: &Pod, other: &Pod) -> bool {
    Arc::ptr_eq(&one.workload, &other.workload)
        && Arc::ptr_eq(&one.labels, &other.labels)
        && Arc::ptr_eq(&one.needs, &other.needs)
}
