//! One MachineDeployment as one pass sees it: with its pool, its machines, and the node that it makes.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use kube::ResourceExt;
use muster_model::{NodeTemplate, Snapshot, printable};
use muster_shared::{
    resources::{Machine as OwnMachine, MeasuredNode, NodePool, RemovalReason},
    values::Money,
};

use super::{
    deployment::{Deployment, key},
    history::DeploymentHistory,
    matching::{Matching, Nodes},
    measurement::{self, LABELS_SETTLE, Sample},
    objects::Machine,
    state::{State, deployments_in_use},
    templates,
};

pub struct View<'a> {
    pub snapshot: &'a Snapshot<'a>,
    pub nodes: &'a Nodes<'a>,
    pub deployment: Deployment<'a>,
    pub history: DeploymentHistory,
    /// The pool that scales it.
    pub pool: Option<&'a NodePool>,
    /// Whether a pool that has let go of it still has Machines for it.
    pub is_being_released: bool,
    pub matching: Matching<'a>,
    pub measured: Option<MeasuredNode>,
    pub template: Result<Arc<NodeTemplate>, String>,
}

/// Muster's Machines, by the key of their MachineDeployment, the oldest first.
pub fn own_machines<'a>(snapshot: &Snapshot<'a>) -> BTreeMap<String, Vec<&'a OwnMachine>> {
    let mut by_deployment = BTreeMap::<_, Vec<_>>::new();
    for machine in snapshot.cluster.machines.values() {
        if let Some((own, purchase)) = machine.in_cluster_api().zip(machine.spec.server.as_ref()) {
            by_deployment.entry(key(&own.namespace, &purchase.server_type)).or_default().push(machine);
        }
    }
    by_deployment.values_mut().for_each(|machines| machines.sort_by_key(|it| it.creation_timestamp()));
    by_deployment
}

pub fn lists(pool: &NodePool, namespace: &str, name: &str) -> bool {
    let settings = pool.spec.cluster_api.as_ref().filter(|_| pool.metadata.deletion_timestamp.is_none());
    settings.is_some_and(|settings| settings.namespace == namespace && settings.entry(name).is_some())
}

/// `None` unless Muster itself has decided that it goes.
fn removed_since(own: &OwnMachine) -> Option<Timestamp> {
    let removal = own.spec.removal.as_ref()?;
    (removal.reason != RemovalReason::ServerGone).then_some(removal.since.0)
}

impl<'a> View<'a> {
    /// By key: those that exist and are in use.
    pub fn all(state: &'a State, snapshot: &'a Snapshot<'a>, nodes: &'a Nodes<'a>) -> BTreeMap<String, Self> {
        let own = own_machines(snapshot);
        let mut views = BTreeMap::new();
        for (namespace, name) in deployments_in_use(snapshot.cluster) {
            let Some(deployment) = state.deployment(namespace, name) else { continue };
            let key = deployment.key();
            let history = state.history.get(&key).cloned().unwrap_or_default();
            let own = own.get(&key).map_or(&[][..], Vec::as_slice);
            views.insert(key, Self::new(snapshot, nodes, deployment, history, own));
        }
        views
    }

    fn new(
        snapshot: &'a Snapshot<'a>,
        nodes: &'a Nodes<'a>,
        deployment: Deployment<'a>,
        history: DeploymentHistory,
        own: &[&'a OwnMachine],
    ) -> Self {
        // Of two pools that list it, it stays with the one that has its machines, or else the older.
        let listing = snapshot.cluster.pools.iter().filter(|(_, it)| lists(it, deployment.namespace, deployment.name));
        let has_machines = |pool: &str| own.iter().any(|machine| machine.spec.pool == pool);
        let pool = listing.min_by_key(|(name, pool)| (!has_machines(name), pool.creation_timestamp()));
        let mut view = Self {
            is_being_released: own.iter().any(|machine| pool.is_none_or(|(name, _)| machine.spec.pool != *name)),
            pool: pool.map(|(_, pool)| pool),
            matching: Matching::of(snapshot, &deployment, &history, own),
            measured: None,
            template: Err(String::new()),
            snapshot,
            nodes,
            deployment,
            history,
        };
        let Some(pool) = view.pool else { return view };
        let deployment = &view.deployment;
        view.measured = measurement::measure(deployment, pool, &view.samples(pool, |it| deployment.is_current(it)));
        let template = templates::template(deployment, pool, view.measured.as_ref()).or_else(|fault| {
            // Early in a rollout, the old nodes are the best guess that there is.
            let of_old_nodes = measurement::measure(deployment, pool, &view.samples(pool, |_| true)).ok_or(fault)?;
            templates::template(deployment, pool, Some(&of_old_nodes))
        });
        view.template = template.map(Arc::new);
        view
    }

    fn samples(&self, pool: &'a NodePool, is_wanted: impl Fn(&Machine) -> bool) -> Vec<Sample<'a>> {
        let matched = self.matching.matched.iter().map(|(own, machine)| (&own.spec.node, *machine));
        let all = matched.chain(self.matching.unclaimed.iter().map(|machine| (&pool.spec.node, *machine)));
        let wanted = all.filter(|(_, machine)| is_wanted(machine));
        let samples = wanted.filter_map(|(applied, machine)| {
            let (name, node) = self.nodes.of(machine)?;
            let has_settled = node.ready_changed_at.is_none_or(|since| self.snapshot.has_lasted(LABELS_SETTLE, since));
            Some(Sample { name, node, applied, has_settled })
        });
        samples.filter(|it| it.node.takes_pods() && it.node.allocatable.cpu > 0).collect()
    }

    pub fn price(&self) -> Option<Money> {
        self.pool?.spec.cluster_api.as_ref()?.entry(self.deployment.name)?.monthly_cost
    }

    pub fn is_stalled(&self) -> bool {
        self.history.is_stalled(self.snapshot.settings.join_deadline, self.snapshot.now)
    }

    /// Whether this Machine, whose machine is gone, is the only record of a lower count that may yet take another.
    pub fn awaits_successor(&self, own: &OwnMachine) -> bool {
        let may_be_lost = self.deployment.has_lost_its_mark() || self.history.awaits_watch();
        may_be_lost && removed_since(own).is_some()
    }

    /// Whether this machine has to go in the place of a marked one that somebody deleted during a pause.
    pub fn is_successor(&self, own: &OwnMachine, machine: &Machine) -> bool {
        if !self.deployment.shrinks_after_pause() {
            return false;
        }
        if machine.marked_at().is_some() {
            // One that was marked before it joined is drained again when it does.
            return own.spec.removal.as_ref().is_none_or(|removal| removal.reason == RemovalReason::Requested);
        }
        let is_youngest = self.deployment.live().last().is_some_and(|youngest| youngest.name == machine.name);
        let mut removals = self.matching.without_machine.iter().filter_map(|own| removed_since(own));
        let is_newer = removals.any(|since| machine.created.is_some_and(|created| created >= since));
        is_youngest && is_newer && self.deployment.has_lost_its_mark()
    }

    /// Cluster API's own word, or else that the machines before it have used up the join deadline.
    pub fn failure(&self, machine: &Machine) -> Option<String> {
        let deadline = self.snapshot.settings.join_deadline;
        let is_hopeless =
            self.history.successors.waited_before(machine) >= deadline && self.nodes.of(machine).is_none();
        let of_predecessors = || format!("those whose place it takes had no Node within {deadline}");
        machine.failure.as_deref().map(printable).or_else(|| is_hopeless.then(of_predecessors))
    }

    /// The machines that came to nothing and have yet to be counted, each with what happened.
    pub fn new_failures(&self) -> impl Iterator<Item = (&'a Machine, String)> {
        let (snapshot, deadline) = (self.snapshot, self.snapshot.settings.join_deadline);
        self.matching.matched.iter().filter_map(move |&(own, machine)| {
            let node = self.nodes.of(machine);
            let has_worked = own.spec.ready_at.is_some() || node.is_some_and(|(_, node)| node.ready);
            let is_elsewhere = machine.node_ref.is_some() && node.is_none();
            let may_work = self.nodes.why_in_doubt(machine).is_some();
            if has_worked || is_elsewhere || may_work || self.history.has_counted(&machine.name) {
                return None;
            }
            let ordered = own.creation_timestamp().map(|time| time.0).into_iter().chain(machine.created).min()?;
            let fate = match self.failure(machine) {
                Some(cause) => format!("has failed ({cause})"),
                None if snapshot.has_lasted(deadline, ordered) => format!("had no Ready Node within {deadline}"),
                None => return None,
            };
            Some((machine, format!("{} of {} {fate}", machine.name, self.deployment.title())))
        })
    }
}
