//! Tries a set of new servers in the scheduler model.

use muster_model::{CreateReason, PodId, Snapshot};

use super::{
    demand::Demand,
    placement,
    proposal::{NewServer, Proposal},
};
use crate::{
    cluster_state::ClusterState, machines::PlannedMachines, offers::Offers, packing::Allowance, scheduling::NodeId,
};

const MOST_CORRECTIONS: usize = 8;

pub struct Simulation<'s, 'a> {
    pub snapshot: &'a Snapshot<'a>,
    pub offers: &'s Offers<'a>,
    pub machines: &'s PlannedMachines<'a>,
    pub state: &'s ClusterState<'a>,
    pub demand: Demand,
    pub allowance: Allowance,
}

impl<'a> Simulation<'_, 'a> {
    pub fn first_new_node(&self) -> NodeId {
        self.state.scheduler.nodes().len()
    }

    /// The pods that found no room, and that a server may be bought for.
    pub fn unplaced(&self, proposal: &Proposal) -> Vec<PodId> {
        proposal.placements.unplaced.iter().copied().filter(|&pod| self.demand.may_buy_for(pod)).collect()
    }

    /// Their priorities, highest first. Less is better.
    pub fn shortfall(&self, proposal: &Proposal) -> Vec<i32> {
        self.unplaced(proposal).into_iter().map(|pod| self.snapshot.pods[pod].pod.priority).collect()
    }

    /// Places the waiting pods with these servers present, and notes on each server which pods really land there.
    pub fn run<'o>(&self, mut servers: Vec<NewServer<'o, 'a>>) -> Proposal<'o, 'a> {
        let mut corrections = 0;
        loop {
            let mut proposal = self.place_once(servers);
            let mut landed = vec![Vec::new(); proposal.servers.len()];
            for &(pod, node) in &proposal.placements.placed {
                if let Some(server) = node.checked_sub(self.first_new_node()) {
                    landed[server].push(pod);
                }
            }
            let mut is_as_expected = true;
            for (server, mut pods) in proposal.servers.iter_mut().zip(landed) {
                pods.sort_unstable();
                is_as_expected &= server.pods == pods;
                server.pods = pods;
            }
            let count = proposal.servers.len();
            proposal.servers.retain(|server| server.reason != CreateReason::Pods || !server.pods.is_empty());
            corrections += 1;
            if proposal.servers.len() == count && (is_as_expected || corrections > MOST_CORRECTIONS) {
                return proposal;
            }
            servers = proposal.servers;
        }
    }

    fn place_once<'o>(&self, servers: Vec<NewServer<'o, 'a>>) -> Proposal<'o, 'a> {
        let mut scheduler = self.state.scheduler.clone();
        let mut allowance = self.allowance.clone();
        let mut nominations = self.demand.nominations.clone();
        for server in &servers {
            let node = scheduler.push(server.offer.node().clone());
            nominations.extend(server.pods.iter().map(|&pod| (pod, node)));
            allowance.spend(&server.offer.limits, server.offer.price);
        }
        let placements = placement::place(&mut scheduler, &self.demand.pods, &nominations, &self.demand.unneeded);
        Proposal { servers, scheduler, placements, allowance }
    }
}
