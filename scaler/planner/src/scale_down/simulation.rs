//! Takes machines out of the scheduler model one after another, so that those that go can all go together.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use muster_model::{
    ActiveSchedule, Bounds, Calendar, Disruptions, KeepReason, NamedPod, Pod, PodId, Resources, Snapshot, Why,
    awaited_host_paths, pod_protection,
};
use muster_shared::{
    keys,
    resources::{NodePool, RemovalReason},
};

use super::{
    moves::{Hints, Move, Objection},
    replica_failures::ReplicaFailures,
    rollouts::Rollouts,
    successors::Successors,
    timing, unmovable,
};
use crate::{
    cluster_state::ClusterState,
    machines::{MachineId, PlannedMachine, PlannedMachines, Usage},
    scale_up::{Proposal, is_for_new_pods, spare_shortfall},
    scheduling::{FailedFilter, NodeId, NodeIndex, Schedulable, Scheduler},
};

/// A machine that nothing about itself keeps.
pub struct Candidate<'a> {
    pub machine: MachineId,
    pub node: NodeId,
    pub pool: &'a NodePool,
    pub pods: Vec<NamedPod<'a>>,
    /// The machines that were bought to take its place.
    pub successors: Vec<MachineId>,
}

/// A pool, as it is once the machines decided so far have gone.
#[derive(Clone)]
pub struct PoolSize<'a> {
    pub staying: Usage,
    /// Among those: the ones that go once their successor is Ready. No other may take their turn above `min`.
    pub superseded: usize,
    /// Among those: the ones that take no pods, and so cannot make up its `min`.
    dead: usize,
    /// By type: how many may go before that type is at its own min.
    pub above_min: BTreeMap<&'a str, usize>,
    pub may_drain: usize,
    pub draining: usize,
    pub nodes: Vec<NodeId>,
}

#[derive(Clone)]
pub struct Simulation<'a> {
    snapshot: &'a Snapshot<'a>,
    pub scheduler: Scheduler<'a>,
    pub pools: BTreeMap<&'a str, PoolSize<'a>>,
    /// Where pods may move, in the order in which nodes are filled.
    pub targets: NodeIndex<'a>,
    target_order: Vec<NodeId>,
    pub hints: Hints,
    /// Where each pod that has been moved is now.
    pub destinations: HashMap<PodId, NodeId>,
    awaited_host_paths: HashMap<&'a str, Why<KeepReason>>,
    rollouts: Rollouts<'a>,
    replica_failures: ReplicaFailures<'a>,
    pub with_spare: Vec<(&'a str, &'a NodePool, &'a Calendar)>,
    /// A pod that is about to land on each node.
    arriving: HashMap<NodeId, PodId>,
    /// Where the waiting and moved pods go that have a required pod affinity.
    seekers: BTreeMap<PodId, NodeId>,
    disruptions: Disruptions<'a>,
}

impl<'a> Simulation<'a> {
    /// `candidates` are in the order in which they will be tried.
    pub fn new(
        machines: &PlannedMachines<'a>,
        state: &ClusterState<'a>,
        proposal: &Proposal<'_, 'a>,
        successors: &Successors,
        candidates: &[Candidate],
    ) -> Self {
        let snapshot = machines.snapshot;
        let scheduler = proposal.scheduler.clone();

        let mut disruptions = snapshot.budgets.allowed();
        for machine in machines.iter().filter(|machine| machine.is_leaving() && machine.node.is_some()) {
            for pod in snapshot.pods_to_drain(machine.node_name) {
                // These evictions are under way, whether or not the budgets allow them.
                let _ = disruptions.evict(pod);
            }
        }

        let mut pools = BTreeMap::new();
        for (name, pool) in &snapshot.cluster.pools {
            let counted = machines.in_pool(name).filter(|machine| machine.counts());
            let staying = machines.ids_in(name).iter().filter(|&&id| machines[id].is_staying());
            let draining = counted.clone().filter(|it| it.removal_reason().is_some_and(RemovalReason::is_optional));
            let size = PoolSize {
                staying: staying.clone().map(|&id| machines[id].monthly_cost()).collect(),
                dead: staying.clone().filter(|&&id| machines[id].is_dead()).count(),
                superseded: staying.filter(|id| successors.contains_key(id)).count(),
                above_min: above_min(machines, name),
                may_drain: pool.spec.scale_down.max_at_once.of(counted.count()),
                draining: draining.count(),
                nodes: state.nodes_of(machines, name),
            };
            pools.insert(name.as_str(), size);
        }

        for (node, server) in (state.scheduler.nodes().len()..scheduler.nodes().len()).zip(&proposal.servers) {
            pools.entry(server.offer.pool_name).and_modify(|size| size.nodes.push(node));
        }

        // Pods go first to the nodes that are least likely to go themselves.
        let turns: HashMap<_, _> = candidates.iter().enumerate().map(|(turn, it)| (it.node, turn)).collect();
        let nodes = scheduler.nodes();
        let mut targets: Vec<_> = (0..nodes.len()).filter(|&id| nodes[id].schedulable == Schedulable::Now).collect();
        targets.sort_by_cached_key(|node| std::cmp::Reverse(turns.get(node).copied().unwrap_or(usize::MAX)));

        let placed = proposal.placements.placed.iter().rev().copied();
        let arriving = placed.chain(state.nominated.clone()).map(|(pod, node)| (node, pod)).collect();
        let displaced = proposal.placements.placed.iter().filter(|(pod, _)| state.displaced.contains(pod));
        let calendars =
            snapshot.cluster.pools.iter().map(|(name, pool)| (name.as_str(), pool, snapshot.calendar(name)));
        Self {
            snapshot,
            targets: scheduler.index(targets.iter().copied()),
            target_order: targets,
            hints: Hints::default(),
            destinations: displaced.copied().collect(),
            awaited_host_paths: awaited_host_paths(snapshot),
            rollouts: Rollouts::find(snapshot),
            replica_failures: ReplicaFailures::find(snapshot),
            with_spare: calendars.filter(|(.., calendar)| calendar.spare.is_some()).collect(),
            seekers: seekers(&scheduler, &proposal.placements.placed),
            scheduler,
            pools,
            arriving,
            disruptions,
        }
    }

    /// Takes the machine out of the model, unless something keeps it.
    /// With `is_over_limit`, it does not matter where its pods would go.
    pub fn remove(
        &mut self,
        machine: &PlannedMachine,
        candidate: &Candidate<'a>,
        is_over_limit: bool,
    ) -> Result<(), Why<KeepReason>> {
        // A short run only delays the drain of a machine that is waiting to go. It does not start that wait again.
        let is_waiting = machine.spec().unneeded_since.is_some() || machine.spec().replaceable_since.is_some();
        let is_overlooked = |pod: &Pod| is_waiting && !is_over_limit && machine.snapshot.is_short_run(pod);
        let arriving = self.arriving.get(&candidate.node).filter(|&&pod| !is_overlooked(self.snapshot.pods[pod].pod));
        if let Some(&pod) = arriving.filter(|_| !is_over_limit) {
            let detail = format!("{} needs room, and fits here", self.snapshot.pods[pod].name);
            return Err(KeepReason::WaitingPods.because(detail));
        }
        self.check_protections(machine, candidate, is_overlooked)?;
        if !is_over_limit {
            self.rollouts.keeping(&candidate.pods).map_or(Ok(()), Err)?;
            self.replica_failures.keeping(self.snapshot, &candidate.pods).map_or(Ok(()), Err)?;
            self.check_min(machine, candidate)?;
        }

        let gives_spare = is_for_new_pods(candidate.pool, &self.scheduler.nodes()[candidate.node]);
        let mut moved = Move::out_of(&mut self.scheduler, &[candidate.node]);
        let mut short_of_spare = self.spare_at_risk(&moved, gives_spare.then_some(machine.pool_name()).as_slice(), &[]);
        // Its successors are paid for already, and another pool buys its spare room again.
        short_of_spare.retain(|(pool, _)| candidate.successors.is_empty() || *pool == machine.pool_name());
        let objection =
            match (moved.settle(&mut self.scheduler, &self.hints, &mut self.targets), short_of_spare.first()) {
                (Err(objection), _) => Some(self.explain(machine, objection)),
                (Ok(()), Some((pool, _))) => {
                    let when = self.snapshot.calendar(pool).schedule_for_spare().map(ActiveSchedule::describe);
                    let detail =
                        format!("without it, pool {pool} could lack its spare room{}", when.unwrap_or_default());
                    Some(KeepReason::Spare.because(detail))
                }
                (Ok(()), None) => self.check_seekers(&moved).err(),
            };
        if let Some(why) = objection.filter(|_| !is_over_limit) {
            moved.undo(&mut self.scheduler);
            return Err(why);
        }
        self.seekers.extend(seekers(&self.scheduler, &moved.to));
        self.destinations.extend(moved.to);
        self.count_out(machine, !candidate.successors.is_empty());
        Ok(())
    }

    /// What keeps it even where its pool has too much.
    pub fn check_protections(
        &self,
        machine: &PlannedMachine,
        candidate: &Candidate<'a>,
        is_overlooked: impl Fn(&Pod) -> bool,
    ) -> Result<(), Why<KeepReason>> {
        let mut pods = candidate.pods.iter().filter(|named| !is_overlooked(named.pod));
        pods.find_map(|&pod| pod_protection(self.snapshot, &[pod])).map_or(Ok(()), Err)?;
        self.awaited_host_path(machine).map_or(Ok(()), Err)?;
        // Budgets are used up now and then, not least by other drains. One that was chosen already waits its turn.
        let was_chosen = machine.spec().unneeded_since.is_some() || !candidate.successors.is_empty();
        if !was_chosen {
            self.check_budgets(candidate)?;
        }
        timing::recently_blocked(machine, &candidate.pods).map_or(Ok(()), Err)?;
        self.check_bounds(machine)
    }

    /// Some providers set the hostname label to another name than the Node's.
    pub fn awaited_host_path(&self, machine: &PlannedMachine) -> Option<Why<KeepReason>> {
        let by_hostname = || self.awaited_host_paths.get(machine.node?.labels.get(keys::HOSTNAME)?.as_str());
        self.awaited_host_paths.get(machine.node_name).or_else(by_hostname).cloned()
    }

    /// Whether it could be drained now, if no other were.
    pub fn check_budgets(&self, candidate: &Candidate<'a>) -> Result<(), Why<KeepReason>> {
        self.snapshot.budgets.allowed().after(&self.snapshot.needing_disruptions(&candidate.pods)).map(drop)
    }

    /// From here on, no pod moves to these nodes.
    pub fn close_to_moves(&mut self, nodes: HashSet<NodeId>) {
        if !nodes.is_empty() {
            self.target_order.retain(|node| !nodes.contains(node));
            self.targets = self.scheduler.index(self.target_order.iter().copied());
        }
    }

    fn explain(&mut self, machine: &PlannedMachine, objection: Objection) -> Why<KeepReason> {
        let (Objection::NoRoom(pod) | Objection::Together(pod)) = objection;
        let pods = self.scheduler.pods;
        let info = &pods[pod];
        let mut why = match objection {
            Objection::NoRoom(_) => KeepReason::PodsDoNotFit.because(unmovable::explain(
                &self.scheduler,
                pod,
                &self.targets.open_to(&info.pod.needs),
            )),
            Objection::Together(_) => KeepReason::ReplicasApart
                .because(format!("{} and its replicas prefer to be apart, and would all be on one node", info.name)),
        };
        if let Some(own) = info.pod.node().filter(|own| *own != machine.node_name) {
            why.detail = format!("{} is being moved here from {own}; {}", info.name, why.detail);
        }
        why
    }

    pub fn count_out(&mut self, machine: &PlannedMachine, has_successor: bool) {
        let Some(size) = self.pools.get_mut(machine.pool_name()) else { return };
        size.staying.count_out(machine);
        if let Some(above_min) = machine.bounds().and_then(|(server_type, _)| size.above_min.get_mut(server_type)) {
            *above_min = above_min.saturating_sub(1);
        }
        size.dead = size.dead.saturating_sub(machine.is_dead().into());
        size.superseded = size.superseded.saturating_sub(has_successor.into());
    }

    /// Unless a short run has yet to end, its pool's windows are closed, enough of it is draining already,
    /// or the budgets of these pods are in use.
    pub fn begin_removal(&mut self, machine: &mut PlannedMachine, pods: &[NamedPod<'a>], why: Why<RemovalReason>) {
        let name = machine.pool_name();
        let Some((size, pool)) = self.pools.get_mut(name).zip(machine.pool) else { return };
        if let Some(short_run) = pod_protection(self.snapshot, pods) {
            return machine.keep(short_run);
        }
        if let Some(closed) = timing::outside_window(machine, pods) {
            return machine.keep(Why { detail: format!("it could go, but {}", closed.detail), ..closed });
        }
        let evicted = match why.reason {
            RemovalReason::OverLimit => pods.to_vec(),
            _ => self.snapshot.needing_disruptions(pods),
        };
        match self.disruptions.after(&evicted) {
            Err(blocked) => machine.keep(blocked),
            Ok(left) if size.draining < size.may_drain => {
                size.draining += 1;
                self.disruptions = left;
                machine.remove(why);
            }
            Ok(_) => {
                let most = pool.spec.scale_down.max_at_once;
                let detail = format!("it could go, but pool {name} drains at most {most} of its machines at once");
                machine.keep(KeepReason::MaxAtOnce.because(detail));
            }
        }
    }

    /// How many machines of this one's pool and type may go.
    pub fn above_own_min(&self, machine: &PlannedMachine) -> Option<usize> {
        self.pools.get(machine.pool_name())?.above_min.get(machine.bounds()?.0).copied()
    }

    /// A type's own min beats its pool's max.
    pub fn check_bounds(&self, machine: &PlannedMachine) -> Result<(), Why<KeepReason>> {
        match (machine.bounds(), self.above_own_min(machine)) {
            (Some((_, Bounds { owner, min, .. })), Some(0)) => {
                Err(KeepReason::PoolAtMin.because(format!("{owner} has a min-size of {min}")))
            }
            _ => Ok(()),
        }
    }

    fn check_min(&self, machine: &PlannedMachine, candidate: &Candidate) -> Result<(), Why<KeepReason>> {
        let pool = machine.pool_name();
        let Some(size) = self.pools.get(pool) else { return Ok(()) };
        let calendar = self.snapshot.calendar(pool);
        let min = calendar.min;
        let dead = if machine.is_dead() || min == 0 { 0 } else { size.dead };
        let spoken_for = if candidate.successors.is_empty() { size.superseded + dead } else { 0 };
        if size.staying.machines <= min + spoken_for {
            let when = calendar.schedule_for_min().map(ActiveSchedule::describe).unwrap_or_default();
            return Err(KeepReason::PoolAtMin.because(format!("pool {pool} has a min of {min}{when}")));
        }
        Ok(())
    }

    /// The pools that this move could leave without their spare room, and what each would then lack. It would buy
    /// what the move was meant to save.
    /// `own_pools` are those that lose such room with a node, and `new` are the nodes that pools would gain.
    pub fn spare_at_risk(&self, moved: &Move, own_pools: &[&str], new: &[(&str, NodeId)]) -> Vec<(&'a str, Resources)> {
        let moving = moved.pods();
        let mut at_risk = Vec::new();
        for &(name, pool, calendar) in &self.with_spare {
            let mut nodes = self.pools.get(name).map(|size| size.nodes.clone()).unwrap_or_default();
            nodes.extend(new.iter().filter(|(pool, _)| *pool == name).map(|(_, node)| node));
            let lacking_with = |moving| spare_shortfall(pool, calendar, &self.scheduler, &nodes, moving);
            let Some(lacking) = lacking_with(&moving) else { continue };
            if own_pools.contains(&name) || Some(&lacking) != lacking_with(&[]).as_ref() {
                at_risk.push((name, lacking));
            }
        }
        at_risk
    }

    /// Whether a pod that has yet to start still has the company that its place was chosen for.
    fn check_seekers(&self, moved: &Move) -> Result<(), Why<KeepReason>> {
        let is_left_alone = |(pod, node): &(&PodId, &NodeId)| {
            !moved.from.contains(&(**pod, **node)) && self.scheduler.suits(**pod, **node) == Err(FailedFilter::Affinity)
        };
        let Some((&pod, _)) = self.seekers.iter().find(is_left_alone) else { return Ok(()) };
        let name = self.snapshot.pods[pod].name;
        Err(KeepReason::WaitingPods.because(format!("{name} needs room near a pod that is here, by its pod affinity")))
    }
}

/// Those of these pods that have a required pod affinity.
fn seekers(scheduler: &Scheduler, placed: &[(PodId, NodeId)]) -> BTreeMap<PodId, NodeId> {
    placed.iter().copied().filter(|(pod, _)| !scheduler.pods[*pod].links.seeks.is_empty()).collect()
}

fn above_min<'a>(machines: &PlannedMachines<'a>, pool: &str) -> BTreeMap<&'a str, usize> {
    let mut by_type = BTreeMap::<_, (usize, usize)>::new();
    for (server_type, bounds) in machines.in_pool(pool).filter(|it| it.is_staying()).filter_map(|it| it.bounds()) {
        by_type.entry(server_type).or_insert((0, bounds.min)).0 += 1;
    }
    by_type.into_iter().map(|(server_type, (staying, min))| (server_type, staying.saturating_sub(min))).collect()
}
