//! Which of Cluster API's Machines belongs to which of Muster's, and which orders its count already covers.
//!
//! No request names a machine, so no order can be looked up. It is all worked out from the count in every pass: the
//! next new machine is the oldest open order's, and only orders beyond what the count still owes raise it. So an order
//! is never sent twice, wherever the scaler was stopped.

use std::collections::{HashMap, HashSet};

use kube::ResourceExt;
use muster_model::{Cluster, Node, Snapshot, printable};
use muster_shared::{resources::Machine as OwnMachine, values::Period};

use super::{deployment::Deployment, history::DeploymentHistory, objects::Machine};

/// By so much the clocks of the two clusters may differ.
const CLOCK_SKEW: Period = Period::minutes(5);

#[derive(Default)]
pub struct Matching<'a> {
    pub matched: Vec<(&'a OwnMachine, &'a Machine)>,
    /// Their machine is no longer there.
    pub without_machine: Vec<&'a OwnMachine>,
    /// An older one has the same machine.
    pub duplicates: Vec<&'a OwnMachine>,
    /// Orders that the count covers, and that have no machine yet.
    pub covered: Vec<&'a OwnMachine>,
    pub unsent: Vec<&'a OwnMachine>,
    /// Machines that somebody else has asked for.
    pub unclaimed: Vec<&'a Machine>,
    /// How many more of those are still to come.
    pub owed: u32,
}

impl<'a> Matching<'a> {
    /// `own` are Muster's Machines for this MachineDeployment, the oldest first.
    pub fn of(
        snapshot: &Snapshot,
        deployment: &Deployment<'a>,
        history: &DeploymentHistory,
        own: &[&'a OwnMachine],
    ) -> Self {
        let mut matching = Self::default();
        let by_name: HashMap<_, _> = deployment.machines.iter().map(|&it| (it.name.as_str(), it)).collect();
        let (mut claimed, mut orders) = (HashSet::new(), Vec::new());
        for &own in own {
            let Some(name) = own.in_cluster_api().and_then(|it| it.machine.as_deref()) else {
                orders.push(own);
                continue;
            };
            let id = own.spec.server.as_ref().and_then(|purchase| purchase.id);
            let is_the_same =
                |it: &Machine| id.is_none_or(|id| id == server_id(it)) || has_same_node(snapshot, own, it);
            match by_name.get(name).filter(|machine| is_the_same(machine)) {
                Some(machine) if claimed.insert(name) => matching.matched.push((own, machine)),
                Some(_) => matching.duplicates.push(own),
                None => matching.without_machine.push(own),
            }
        }
        matching.unclaimed = deployment.live().filter(|machine| !claimed.contains(machine.name.as_str())).collect();

        if !history.is_stalled(snapshot.settings.join_deadline, snapshot.now) {
            matching.owed = deployment.object.replicas.saturating_sub(deployment.live_count());
        }
        // A rollout has more machines than its count, so what it owes cannot be told from those two.
        let is_rolling_out = deployment.is_rolling_out();
        for order in orders {
            let raised_to = order.in_cluster_api().and_then(|it| it.raised_to);
            let was_raised_for = raised_to.is_some_and(|count| count <= deployment.object.replicas);
            // It lowers the count when it ends, so it may not take a replica that somebody else has asked for.
            let is_verification = order.spec.server.as_ref().is_some_and(|it| it.verify_until.is_some());
            if is_verification && !was_raised_for {
                matching.unsent.push(order);
            } else if let Some(place) = matching.unclaimed.iter().position(|machine| could_be_for(machine, order)) {
                matching.matched.push((order, matching.unclaimed.remove(place)));
            } else if matching.owed > 0 || (is_rolling_out && was_raised_for) {
                matching.owed = matching.owed.saturating_sub(1);
                matching.covered.push(order);
            } else {
                matching.unsent.push(order);
            }
        }
        matching
    }
}

/// `clusterctl move` and a restore make each Machine again, with a new UID and the same server.
fn has_same_node(snapshot: &Snapshot, own: &OwnMachine, machine: &Machine) -> bool {
    let stored_uid = own.in_cluster_api().and_then(|it| it.node_uid.as_ref());
    let node = snapshot.cluster.nodes.get(own.node_name()).filter(|node| Some(&node.uid) == stored_uid);
    node.is_some_and(|node| Some(&node.provider_id) == machine.provider_id.as_ref())
}

/// One that has long been a node is not what was ordered just now.
fn could_be_for(machine: &Machine, order: &OwnMachine) -> bool {
    let is_older =
        machine.created.zip(order.creation_timestamp()).is_some_and(|(it, order)| CLOCK_SKEW.after(it) < order.0);
    machine.node_ref.is_none() || !is_older
}

/// Small enough for every JSON reader to keep it exact.
pub fn server_id(machine: &Machine) -> i64 {
    i64::from_str_radix(&muster_shared::sha256_hex(machine.uid.as_bytes())[..13], 16).unwrap_or_default()
}

/// Finds the Nodes of Cluster API's Machines.
pub struct Nodes<'a> {
    cluster: &'a Cluster,
    by_provider_id: HashMap<&'a str, &'a str>,
}

impl<'a> Nodes<'a> {
    pub fn new(cluster: &'a Cluster) -> Self {
        let by_provider_id = cluster.nodes.iter().map(|(name, node)| (node.provider_id.as_str(), name.as_str()));
        Self { cluster, by_provider_id: by_provider_id.collect() }
    }

    /// Cluster API goes by the providerID alone. But a Node without one may run pods all the same, and must not be
    /// taken for a machine that never joined.
    pub fn of(&self, machine: &Machine) -> Option<(&'a str, &'a Node)> {
        self.candidates(machine).into_iter().find(|(name, node)| {
            let is_anothers =
                !node.provider_id.is_empty() && machine.provider_id.iter().any(|id| *id != node.provider_id);
            let has_agent = self.cluster.machines.get(*name).is_some_and(|own| own.in_cluster_api().is_none());
            !is_anothers && !has_agent
        })
    }

    /// A Node that has its name and another providerID may run on it, or on another server. Nothing tells which.
    pub fn why_in_doubt(&self, machine: &Machine) -> Option<String> {
        if machine.node_ref.is_some() || self.of(machine).is_some() {
            return None;
        }
        let (name, node) = *self.candidates(machine).first()?;
        Some(format!(
            "Node {name} may run on it, but has the providerID {}, and Cluster API's Machine {} has {}: make new nodes \
             register with their Machine's, as k3s does not while its own cloud controller runs",
            printable(&node.provider_id),
            machine.name,
            printable(machine.provider_id.as_deref().unwrap_or("none"))
        ))
    }

    fn candidates(&self, machine: &Machine) -> Vec<(&'a str, &'a Node)> {
        let by_id = machine.provider_id.as_deref().and_then(|id| self.by_provider_id.get(id)).copied();
        let names = [by_id, machine.node_ref.as_deref(), Some(&machine.name), machine.host_name.as_deref()];
        let nodes = names.into_iter().flatten().filter_map(|name| self.cluster.nodes.get_key_value(name));
        nodes.map(|(name, node)| (name.as_str(), node)).collect()
    }
}
