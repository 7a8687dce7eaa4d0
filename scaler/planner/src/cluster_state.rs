//! Puts every node, every server on its way and every bound pod into the scheduler model.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    sync::Arc,
};

use foldhash::HashMap;
use jiff::Timestamp;
use muster_model::{Binding, Controller, MachineInfo, Node, Pod, PodId, Snapshot, TO_BE_DELETED, clamp};
use muster_shared::{
    drain::{CordonCause, OVERDUE, UNSCHEDULABLE},
    keys,
    resources::{Taint, TaintEffect},
    values::Period,
};

use crate::{
    history::History,
    machines::{PlannedMachine, PlannedMachines},
    scheduling::{NodeId, NodeInfo, NodeSpec, PodInfos, Schedulable, Scheduler},
    template::ExpectedNode,
};

/// A pod that stops within this time frees its room sooner than a server could be had.
const STOPS_SOON: Period = Period::seconds(60);

pub struct ClusterState<'a> {
    pub scheduler: Scheduler<'a>,
    /// By machine.
    pub node_of: Vec<Option<NodeId>>,
    /// Every node of the model, and every server on its way, by the name of its Node and of its Machine.
    pub by_name: HashMap<&'a str, NodeId>,
    /// Pods on machines that are leaving. They are on no node of the model, and need room elsewhere.
    pub displaced: BTreeSet<PodId>,
    /// Waiting pods for which the scheduler has chosen a node already.
    pub nominated: BTreeMap<PodId, NodeId>,
}

impl<'a> ClusterState<'a> {
    pub fn new(pods: &'a PodInfos<'a>, machines: &PlannedMachines<'a>, history: &History) -> Self {
        let snapshot = machines.snapshot;
        let mut scheduler = Scheduler::new(pods);
        scheduler.refusals = Rc::new(history.refusals());
        let node_of = vec![None; machines.ids().len()];
        let mut state = Self {
            scheduler,
            node_of,
            by_name: HashMap::default(),
            displaced: BTreeSet::new(),
            nominated: BTreeMap::new(),
        };

        let drivers: BTreeSet<_> = snapshot.cluster.volume_limits.values().flat_map(BTreeMap::keys).collect();
        for (name, node) in &snapshot.cluster.nodes {
            let owner = machines.of_node(name);
            let machine = owner.map(|id| &machines[id]);
            let mut spec = actual_spec(snapshot, name, node);
            if !machine.is_some_and(awaits_drivers) {
                spec.missing_drivers = missing_drivers(snapshot, &drivers, name);
            }
            let id = state.add_node(snapshot, history, spec, node, machine);
            state.by_name.insert(name.as_str(), id);
            if let Some(owner) = owner {
                state.node_of[owner] = Some(id);
                state.by_name.entry(machines[owner].name).or_insert(id);
            }
        }
        for (id, machine) in machines.iter().enumerate().filter(|(_, machine)| is_coming(machine)) {
            if let Some(spec) = expected_spec(history, machine) {
                let mut node = NodeInfo::new(spec, Schedulable::Soon, pods);
                node.expect_daemons(pods);
                let node = state.scheduler.push(node);
                state.node_of[id] = Some(node);
                state.by_name.entry(machine.name).or_insert(node);
            }
        }
        state.place_nominated(snapshot);
        state
    }

    pub fn nodes_of(&self, machines: &PlannedMachines, pool: &str) -> Vec<NodeId> {
        machines.ids_in(pool).iter().filter_map(|&id| self.node_of[id]).collect()
    }

    /// The DaemonSets that would run on this node, and have no pod there yet.
    pub fn missing_daemons(&self, node: NodeId) -> impl Iterator<Item = &'a Pod> {
        let pods = self.scheduler.pods;
        let expected = self.scheduler.nodes()[node].pods.iter().filter(move |id| pods.daemons().contains(id));
        expected.map(move |&id| pods[id].pod)
    }

    fn add_node(
        &mut self,
        snapshot: &Snapshot,
        history: &History,
        mut spec: NodeSpec,
        node: &Node,
        machine: Option<&PlannedMachine>,
    ) -> NodeId {
        let is_rebooting = machine.is_some_and(|machine| machine.is_rebooting());
        let is_leaving = machine.is_some_and(PlannedMachine::is_leaving);
        // A server for the pods of a stuck drain would be paid for as long as it stands empty.
        let is_being_emptied = is_leaving && machine.is_some_and(|machine| !machine.is_stuck_draining);
        let on_it = snapshot.pod_ids_on(&spec.name);
        let mut schedulable = if node.ready { Schedulable::Now } else { Schedulable::No };
        if let Some(machine) = machine {
            anticipate(history, machine, node, &mut spec);
            if is_leaving || machine.verification().is_some() || machine.has_failed_checks() {
                schedulable = Schedulable::No;
            } else if is_rebooting || (!machine.has_been_ready() && machine.is_new()) {
                let is_a_persons = |taint: &Taint| taint.key == UNSCHEDULABLE && node.is_cordoned_by_another();
                spec.taints.retain(|taint| is_a_persons(taint) || !machine.is_startup_taint(taint));
                schedulable = Schedulable::Soon;
            }
            if schedulable != Schedulable::No && is_briefly_cordoned(machine, node) {
                spec.taints.retain(|taint| taint.key != UNSCHEDULABLE);
                schedulable = Schedulable::Soon;
            }
        }
        let pods = self.scheduler.pods;
        let mut info = NodeInfo::new(spec, schedulable, pods);
        for &id in on_it {
            let pod = pods[id].pod;
            let frees_its_room = pod.stops_by.is_some_and(|at| is_rebooting || is_leaving || stops_soon(snapshot, at));
            if is_being_emptied && needs_room_elsewhere(pod) && pod.is_recreated() {
                self.displaced.insert(id);
            } else if !frees_its_room {
                info.take(id, pods);
            }
        }
        info.expect_daemons(pods);
        let id = self.scheduler.push(info);
        if is_leaving {
            self.scheduler.close(id);
        }
        id
    }

    fn place_nominated(&mut self, snapshot: &Snapshot) {
        let pods = self.scheduler.pods;
        for &id in snapshot.pod_index.without_node.iter().filter(|&&id| pods[id].pod.controller != Controller::Node) {
            let chosen = match &pods[id].pod.binding {
                Binding::Nominated(node) => Some(node.as_str()),
                Binding::Untried | Binding::Unschedulable { .. } => pods[id].storage.selected_node,
                Binding::Bound(_) | Binding::Gated(_) => None,
            };
            if let Some(&node) = chosen.and_then(|name| self.by_name.get(name)) {
                self.scheduler.place(id, node);
                self.nominated.insert(id, node);
            }
        }
    }
}

/// Whether a pod like it may want a node after it has been evicted.
pub fn needs_room_elsewhere(pod: &Pod) -> bool {
    pod.would_be_missed() && !pod.is_released
}

/// A new node has yet to start its drivers. It is trusted to do so only for the pods that it was bought for.
fn awaits_drivers(machine: &PlannedMachine) -> bool {
    let notes = &machine.decision.notes;
    machine.is_new() && (!machine.has_been_ready() || !notes.pods.is_empty() || !notes.replaces.is_empty())
}

/// An upgrade Plan that was left in the cluster cordons every new node, and would do the same to the next.
fn is_briefly_cordoned(machine: &PlannedMachine, node: &Node) -> bool {
    let snapshot = machine.snapshot;
    let since = machine.decision.notes.cordoned_since.as_ref().map_or(snapshot.now, |since| since.0);
    machine.is_new()
        && node.is_cordoned_by_another()
        && !snapshot.has_passed(snapshot.settings.placement_patience.after(since))
}

fn is_coming(machine: &PlannedMachine) -> bool {
    !machine.has_joined() && machine.is_staying() && machine.decision.keep.is_none() && machine.is_new()
}

fn stops_soon(snapshot: &Snapshot, stops_by: Timestamp) -> bool {
    stops_by <= STOPS_SOON.after(snapshot.now) && !snapshot.has_lasted(OVERDUE, stops_by)
}

fn actual_spec(snapshot: &Snapshot, name: &str, node: &Node) -> NodeSpec {
    let mut spec = NodeSpec {
        name: name.into(),
        labels: node.labels.clone(),
        offered: None,
        taints: node.taints.clone(),
        allocatable: node.allocatable.clone(),
        volume_limits: snapshot.cluster.volume_limits.get(name).cloned().unwrap_or_default(),
        missing_drivers: Vec::new(),
        bought_as: None,
        // A node outside any pool is no worse than the one that a pod comes from.
        weight: u32::MAX,
    };
    if !spec.labels.contains_key(keys::HOSTNAME) {
        Arc::make_mut(&mut spec.labels).insert(keys::HOSTNAME.into(), name.into());
    }
    if node.cordoned && !node.has_taint(UNSCHEDULABLE) {
        spec.taints.push(Taint { key: UNSCHEDULABLE.into(), value: String::new(), effect: TaintEffect::NoSchedule });
    }
    spec
}

/// Those of the cluster's `drivers` that this node's CSINode does not list.
fn missing_drivers(snapshot: &Snapshot, drivers: &BTreeSet<&String>, node: &str) -> Vec<String> {
    let Some(own) = snapshot.cluster.volume_limits.get(node) else { return Vec::new() };
    drivers.iter().filter(|&&driver| !own.contains_key(driver)).map(|&driver| driver.clone()).collect()
}

pub fn expected_spec(history: &History, machine: &MachineInfo) -> Option<NodeSpec> {
    let template = machine.server.template.as_ref()?;
    let expected = ExpectedNode {
        name: machine.node_name,
        pool: machine.pool_name(),
        settings: &machine.wanted_settings(),
        template,
        measured: history.measured(machine.pool_name(), &template.server_type).filter(|_| machine.has_agent()),
        measured_resources: history.measured_resources(machine.pool_name(), &template.server_type),
    };
    Some(expected.spec(machine.snapshot))
}

/// Makes a machine's node what it is about to be, so that nothing is bought in the meantime.
fn anticipate(history: &History, machine: &MachineInfo, node: &Node, spec: &mut NodeSpec) {
    machine.settings_edit(node).apply_to(&mut spec.labels, &mut spec.taints);
    // A leaving node is closed as a whole. Its marks would outlast a removal that is called off.
    // And a held node's free room is room for any pod, since that pod can be steered there.
    spec.taints.retain(|taint| taint.key != TO_BE_DELETED && taint.key != keys::HELD);
    if node.is_cordoned_for(CordonCause::Removal) || node.is_cordoned_for(CordonCause::DaemonSets) {
        spec.taints.retain(|taint| taint.key != UNSCHEDULABLE);
    }
    spec.bought_as = machine.purchase().map(|purchase| (machine.pool_name().into(), purchase.server_type.clone()));
    spec.weight = machine.pool.map_or(0, |pool| pool.spec.weight());
    // Room that a node only claims to have must not get another machine removed.
    if let Some(template) = machine.server.template.as_ref().filter(|_| machine.has_agent()) {
        spec.allocatable.cpu = spec.allocatable.cpu.min(clamp(template.advertised.cpu.millis()));
        spec.allocatable.memory = spec.allocatable.memory.min(clamp(template.advertised.memory.units()));
    }
    if machine.is_new()
        && let Some(mut expected) = expected_spec(history, machine)
    {
        // What the Node shows already wins.
        Arc::make_mut(&mut expected.labels).extend(Arc::unwrap_or_clone(std::mem::take(&mut spec.labels)));
        expected.volume_limits.append(&mut spec.volume_limits);
        spec.labels = expected.labels;
        spec.volume_limits = expected.volume_limits;
        if spec.allocatable.cpu == 0 {
            spec.allocatable = expected.allocatable;
        } else {
            // A device plugin reports only after its own pod has started.
            expected.allocatable.extended.append(&mut spec.allocatable.extended);
            spec.allocatable.extended = expected.allocatable.extended;
        }
    }
}
