use muster_model::{CreateReason, PodId};
use muster_shared::values::Money;

use super::placement::Placements;
use crate::{offers::PoolOffer, packing::Allowance, scheduling::Scheduler};

/// A server to buy.
#[derive(Clone)]
pub struct NewServer<'o, 'a> {
    pub offer: &'o PoolOffer<'a>,
    pub reason: CreateReason,
    /// Ascending.
    pub pods: Vec<PodId>,
    pub replaces: Vec<String>,
    /// The running pods that are to move here from those.
    pub takes_over: Vec<PodId>,
}

impl<'o, 'a> NewServer<'o, 'a> {
    pub fn new(offer: &'o PoolOffer<'a>, reason: CreateReason) -> Self {
        Self { offer, reason, pods: Vec::new(), replaces: Vec::new(), takes_over: Vec::new() }
    }
}

/// Some servers to buy, and the cluster as it would be with them.
#[derive(Clone)]
pub struct Proposal<'o, 'a> {
    pub servers: Vec<NewServer<'o, 'a>>,
    /// The servers' nodes follow the cluster's own, in order.
    pub scheduler: Scheduler<'a>,
    pub placements: Placements,
    /// What is left under each limit.
    pub allowance: Allowance,
}

impl<'o, 'a> Proposal<'o, 'a> {
    pub fn cost(&self) -> Money {
        self.servers.iter().map(|server| server.offer.price).sum()
    }

    /// Adds a server that is not meant for waiting pods, and so gets no node in the model.
    pub fn add(&mut self, server: NewServer<'o, 'a>) {
        self.allowance.spend(&server.offer.limits, server.offer.price);
        self.servers.push(server);
    }
}
