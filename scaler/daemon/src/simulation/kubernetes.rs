//! Kubelets, controllers and a scheduler that looks at CPU and taints alone, working on a [`Cluster`] directly.

use std::collections::BTreeSet;

use fastrand::Rng;
use jiff::Timestamp;
use muster_shared::{resources::MachineState, values::Period};

use super::cloud::State;
use crate::snapshot::{Binding, Cluster, Keeper, Lease, Node, Pod, Power, Resources};

/// The app that has a disruption budget, which lets one of its pods be away.
pub const GUARDED: &str = "db";
const GRACE: Period = Period::seconds(10);
const LEASE: Period = Period::seconds(40);

#[derive(Clone)]
pub struct App {
    pub name: &'static str,
    pub template: Pod,
    pub replicas: usize,
}

pub fn is_running(cluster: &Cluster, pod: &Pod) -> bool {
    pod.stops_by.is_none() && pod.node().and_then(|node| cluster.nodes.get(node)).is_some_and(|node| node.ready)
}

pub fn running(cluster: &Cluster, app: &str) -> usize {
    cluster.pods.values().filter(|pod| pod.labels["app"] == app && is_running(cluster, pod)).count()
}

pub fn run_kubelets(cluster: &mut Cluster, cloud: &mut State, ticket_holders: &BTreeSet<String>, now: Timestamp) {
    for metal in cloud.servers.values_mut().filter(|metal| metal.server.power == Power::On && !metal.hung) {
        let name = &metal.server.name;
        let machine = cluster.machines.get(name).filter(|_| ticket_holders.contains(name));
        let has_address = machine.is_some_and(|machine| {
            machine.spec.private_network.as_ref().is_some_and(|network| network.address.is_some())
        });
        if let Some(machine) = machine.filter(|_| has_address && metal.joins_at.is_some_and(|at| at <= now)) {
            let cpu = i64::from(cloud.catalog.server_type(&metal.server.server_type).unwrap().cores) * 1000 - 100;
            metal.joins_at = None;
            cluster.nodes.insert(
                name.clone(),
                Node {
                    addresses: Default::default(),
                    cloud_controller: None,
                    pending: None,
                    was_given_route: false,
                    uid: metal.server.id.to_string(),
                    labels: machine.spec.node.labels.clone(),
                    taints: machine.spec.node.taints.clone(),
                    allocatable: Resources { cpu, memory: 3 << 30, pods: 110, ..Resources::default() },
                    ready: true,
                    cordoned: false,
                    cordon_cause: None,
                    protected_by: None,
                    provider_id: format!("hcloud://{}", metal.server.id),
                    kubelet_version: String::new(),
                },
            );
        }
        if cluster.nodes.get(name).is_some_and(|node| node.uid == metal.server.id.to_string()) {
            cluster
                .leases
                .insert(name.clone(), Lease { fresh_until: LEASE.after(now), renewal: Some(now), seen_renewed: true });
        }
    }
}

pub fn run_controllers(cluster: &mut Cluster, apps: &[App], random: &mut Rng, now: Timestamp) {
    cluster.leases.retain(|name, _| cluster.nodes.contains_key(name));
    for (name, node) in &mut cluster.nodes {
        node.ready = cluster.leases[name].renewal.is_some_and(|at| LEASE.after(at) > now);
    }
    // Only a live kubelet confirms that a pod has stopped.
    cluster.pods.retain(|_, pod| match pod.node().map(|node| cluster.nodes.get(node)) {
        None => pod.stops_by.is_none(),
        Some(node) => node.is_some_and(|node| !(node.ready && pod.stops_by.is_some_and(|at| at <= now))),
    });
    for pod in cluster.pods.values_mut().filter(|pod| pod.node().is_some_and(|node| !cluster.nodes[node].ready)) {
        pod.stops_by.get_or_insert(GRACE.after(now));
    }
    for app in apps {
        let mut own: Vec<_> =
            cluster.pods.values_mut().filter(|pod| pod.labels["app"] == app.name && pod.stops_by.is_none()).collect();
        let missing = app.replicas.saturating_sub(own.len());
        own.iter_mut().skip(app.replicas).for_each(|pod| pod.stops_by = Some(GRACE.after(now)));
        for _ in 0..missing {
            let pod = Pod { binding: Binding::Unschedulable { seen: now }, ..app.template.clone() };
            cluster.pods.insert(format!("default/{}-{}", app.name, random.u32(..)), pod);
        }
    }
    schedule(cluster, random);
    update_budget(cluster, apps);
}

fn schedule(cluster: &mut Cluster, random: &mut Rng) {
    let waiting: Vec<_> =
        cluster.pods.iter().filter(|(_, pod)| pod.node().is_none()).map(|(name, _)| name.clone()).collect();
    for name in waiting {
        let needs = &cluster.pods[&name].needs;
        let fits = |(name, node): &(&String, &Node)| {
            let used: i64 =
                cluster.pods.values().filter(|pod| pod.node() == Some(name)).map(|pod| pod.needs.requests.cpu).sum();
            let is_selected =
                needs.node.iter().all(|terms| terms.accepts(|key| node.labels.get(key).map(String::as_str)));
            node.ready
                && !node.cordoned
                && node.taints.is_empty()
                && is_selected
                && used + needs.requests.cpu <= node.allocatable.cpu
        };
        let nodes: Vec<_> = cluster.nodes.iter().filter(fits).map(|(name, _)| name.clone()).collect();
        if let Some(node) = random.choice(nodes) {
            cluster.pods.get_mut(&name).unwrap().binding = Binding::Bound(node);
        }
    }
}

fn update_budget(cluster: &mut Cluster, apps: &[App]) {
    let replicas = apps.iter().find(|app| app.name == GUARDED).unwrap().replicas;
    let allowed = u32::from(running(cluster, GUARDED) >= replicas);
    cluster.budgets.values_mut().for_each(|budget| budget.allowed = allowed);
}

/// One round of cordoning and evicting, by an agent or by the scaler.
pub fn evict(cluster: &mut Cluster, name: &str, now: Timestamp) {
    let Some(node) = cluster.nodes.get_mut(name) else { return };
    (node.cordoned, node.cordon_cause) = (true, Some("removal".into()));
    let budget = cluster.budgets.values_mut().next().unwrap();
    for pod in cluster
        .pods
        .values_mut()
        .filter(|pod| pod.node() == Some(name) && pod.keeper != Keeper::Node && pod.stops_by.is_none())
    {
        let cost = u32::from(budget.covers(pod));
        if let Some(left) = budget.allowed.checked_sub(cost) {
            (budget.allowed, pod.stops_by) = (left, Some(GRACE.after(now)));
        }
    }
}

/// Half of the time no agent is running, and the scaler has to drain.
pub fn run_agents(cluster: &mut Cluster, random: &mut Rng, now: Timestamp) {
    let draining = cluster.machines.iter().filter(|(_, machine)| machine.spec.state == MachineState::Draining);
    let alive =
        draining.map(|(name, _)| name.clone()).filter(|name| cluster.nodes.get(name).is_some_and(|node| node.ready));
    for name in alive.filter(|_| random.bool()).collect::<Vec<_>>() {
        evict(cluster, &name, now);
    }
}
