//! Each machine with what has been decided about it so far, and each pool's count of them.

use std::{
    collections::BTreeMap,
    ops::{Deref, Index, IndexMut},
};

use muster_model::{
    Absence, Bounds, Decision, KeepReason, MachineInfo, Machines, Notes, Orphan, ServerState, Snapshot, Verdict, Why,
};
use muster_shared::{
    resources::{RemovalReason, Setback},
    values::Money,
};

/// A machine's place in the order of their names.
pub type MachineId = usize;

pub struct PlannedMachines<'a> {
    pub snapshot: &'a Snapshot<'a>,
    pub observed: &'a Machines<'a>,
    all: Vec<PlannedMachine<'a>>,
    by_pool: BTreeMap<&'a str, Vec<MachineId>>,
    /// Those whose Node has another name.
    by_node: BTreeMap<&'a str, MachineId>,
}

pub struct PlannedMachine<'a> {
    info: &'a MachineInfo<'a>,
    pub decision: Decision,
}

/// How many machines count against a pool's `max`, and what they cost.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub machines: usize,
    pub cost: Money,
}

impl Usage {
    pub fn count_out(&mut self, machine: &MachineInfo) {
        self.machines = self.machines.saturating_sub(1);
        self.cost = self.cost.saturating_sub(machine.monthly_cost());
    }
}

impl FromIterator<Money> for Usage {
    fn from_iter<I: IntoIterator<Item = Money>>(costs: I) -> Self {
        costs.into_iter().fold(Self::default(), |sum, cost| Self { machines: sum.machines + 1, cost: sum.cost + cost })
    }
}

impl<'a> PlannedMachines<'a> {
    pub fn new(snapshot: &'a Snapshot<'a>, observed: &'a Machines<'a>) -> Self {
        let mut by_pool = BTreeMap::<_, Vec<_>>::new();
        let mut by_node = BTreeMap::new();
        for (id, machine) in observed.all.iter().enumerate() {
            if machine.node_name != machine.name && machine.node.is_some() {
                by_node.insert(machine.node_name, id);
            }
            by_pool.entry(machine.pool_name()).or_default().push(id);
        }
        Self { snapshot, observed, all: observed.all.iter().map(PlannedMachine::new).collect(), by_pool, by_node }
    }

    pub fn into_decisions(self) -> Vec<Decision> {
        self.all.into_iter().map(|machine| machine.decision).collect()
    }

    pub fn ids(&self) -> std::ops::Range<MachineId> {
        0..self.all.len()
    }

    pub fn iter(&self) -> std::slice::Iter<'_, PlannedMachine<'a>> {
        self.all.iter()
    }

    /// By the name of its Machine, or else of its Node.
    pub fn named(&self, name: &str) -> Option<MachineId> {
        self.all.binary_search_by_key(&name, |machine| machine.name).ok().or_else(|| self.by_node.get(name).copied())
    }

    pub fn of_node(&self, node: &str) -> Option<MachineId> {
        let id = self.by_node.get(node).copied().or_else(|| self.named(node))?;
        Some(id).filter(|&id| self.all[id].node.is_some() && self.all[id].node_name == node)
    }

    pub fn ids_in(&self, pool: &str) -> &[MachineId] {
        self.by_pool.get(pool).map_or(&[], Vec::as_slice)
    }

    pub fn in_pool(&self, pool: &str) -> impl Iterator<Item = &PlannedMachine<'a>> + Clone {
        self.ids_in(pool).iter().map(|&id| &self.all[id])
    }

    pub fn member(&self, pool: &str, member: &String) -> Option<&PlannedMachine<'a>> {
        self.in_pool(pool).find(|machine| machine.spec().member.as_ref() == Some(member))
    }

    pub fn orphans_in(&self, pool: &str) -> impl Iterator<Item = &'a Orphan> {
        self.snapshot.cloud.orphans.iter().filter(move |orphan| orphan.pool.as_deref() == Some(pool))
    }

    pub fn usage(&self, pool: &str) -> Usage {
        let own = self.in_pool(pool).filter(|machine| machine.counts()).map(|machine| machine.monthly_cost());
        own.chain(self.orphans_in(pool).map(|orphan| orphan.server.purchase.monthly_cost)).collect()
    }

    /// What counts against the cap for the whole cluster: every server that is billed.
    pub fn cluster_usage(&self) -> Usage {
        let own = self.iter().filter(|machine| machine.is_bought() && machine.counts());
        let orphans = self.snapshot.cloud.orphans.iter().map(|orphan| orphan.server.purchase.monthly_cost);
        own.map(|machine| machine.monthly_cost()).chain(orphans).collect()
    }

    /// How many machines count towards the pool's `min`.
    pub fn staying(&self, pool: &str) -> usize {
        self.in_pool(pool).filter(|machine| machine.is_staying()).count()
    }

    /// How many of the pool's orphans seem alive, and so are about to be taken back.
    pub fn returning(&self, pool: &str) -> usize {
        self.orphans_in(pool).filter(|orphan| self.snapshot.is_alive(&orphan.name)).count()
    }
}

impl<'a> PlannedMachine<'a> {
    fn new(info: &'a MachineInfo<'a>) -> Self {
        let mut notes = Notes::read(info.spec());
        if info.spec().removal.is_some() && !info.phase.is_leaving() {
            notes.unneeded_since = None;
        }
        if info.has_failed_checks() {
            // Another server is bought for the same purpose.
            notes.pods.clear();
            notes.replaces.clear();
        }
        Self { info, decision: Decision { keep: info.keep.clone(), notes, ..Decision::default() } }
    }

    /// `None` for a machine that stays, as far as has been decided.
    pub fn removal_reason(&self) -> Option<RemovalReason> {
        match &self.decision.verdict {
            Verdict::Continue => self.phase.removal().map(|removal| removal.reason),
            Verdict::Remove(why) => Some(why.reason),
            Verdict::CallOff | Verdict::Withdraw => None,
        }
    }

    pub fn is_leaving(&self) -> bool {
        self.removal_reason().is_some()
    }

    pub fn is_withdrawn(&self) -> bool {
        self.decision.verdict == Verdict::Withdraw
    }

    /// Whether it counts against `max` and `monthlyBudget`. An invitation that nobody has used does not.
    pub fn counts(&self) -> bool {
        match self.server.state {
            ServerState::NotBought { .. } => self.has_joined() && !self.has_stopped_counting(),
            ServerState::Gone(Absence::DeletedByUs) => false,
            ServerState::Gone(Absence::NotFound) => !self.is_leaving(),
            _ => !self.is_withdrawn(),
        }
    }

    /// Whether it counts towards `min`.
    pub fn is_staying(&self) -> bool {
        let is_set_aside = self.is_kept_for_data()
            || self.keep_reason() == Some(KeepReason::HeldForDebugging)
            || self.verification().is_some()
            || (self.is_bought() && self.has_failed_checks());
        self.counts() && !self.is_leaving() && !is_set_aside
    }

    /// Repair has given up on it. Its volumes' other replicas may need another node to be rebuilt on.
    pub fn is_kept_for_data(&self) -> bool {
        self.keep.as_ref().is_some_and(|why| why.reason == KeepReason::LocalVolumes) && self.is_dead()
    }

    /// Its type, and that type's own limits.
    pub fn bounds(&self) -> Option<(&'a str, &'a Bounds)> {
        let catalog = self.snapshot.cloud.catalogs.get(self.pool_name())?;
        let server_type = &self.purchase()?.server_type;
        Some((server_type, catalog.bounds.get(server_type)?))
    }

    pub fn keep_reason(&self) -> Option<KeepReason> {
        self.decision.keep.as_ref().map(|why| why.reason)
    }

    /// Whether its pods may move, and it stays only because they have nowhere to go or its pool would shrink too far.
    pub fn is_only_needed(&self) -> bool {
        use KeepReason::{PodsDoNotFit, PoolAtMin, ReplicasApart, Spare};
        matches!(self.keep_reason(), Some(PodsDoNotFit | ReplicasApart | PoolAtMin | Spare))
    }

    /// The last removal that went wrong, in this pass or before.
    pub fn last_setback(&self) -> Option<Setback> {
        match self.decision.setback.clone() {
            Some(detail) => Some(self.new_setback(detail)),
            None => self.setback.clone(),
        }
    }

    pub fn keep(&mut self, why: Why<KeepReason>) {
        self.decision.keep = Some(why);
    }

    /// A removal that has just been called off is first undone. The next pass may begin another.
    pub fn remove(&mut self, why: Why<RemovalReason>) {
        if self.decision.verdict != Verdict::CallOff {
            self.decision.verdict = Verdict::Remove(why);
        }
        self.decision.keep = None;
    }

    pub fn call_off(&mut self) {
        if self.is_leaving() {
            self.decision.verdict = Verdict::CallOff;
        }
        self.decision.notes.unneeded_since = None;
    }

    /// Calls a removal off, and keeps the next from following at once.
    pub fn abandon_removal(&mut self, detail: String) {
        self.call_off();
        self.decision.setback = Some(detail);
    }
}

impl<'a> Deref for PlannedMachine<'a> {
    type Target = MachineInfo<'a>;

    fn deref(&self) -> &MachineInfo<'a> {
        self.info
    }
}

impl<'a> Index<MachineId> for PlannedMachines<'a> {
    type Output = PlannedMachine<'a>;

    fn index(&self, id: MachineId) -> &PlannedMachine<'a> {
        &self.all[id]
    }
}

impl IndexMut<MachineId> for PlannedMachines<'_> {
    fn index_mut(&mut self, id: MachineId) -> &mut Self::Output {
        &mut self.all[id]
    }
}
