//! A bought node that is down is reset once, and then replaced.

use std::collections::BTreeMap;

use jiff::Timestamp;
use muster_model::{KeepReason, MachineInfo, Outage, Power, Source, Why, clock};
use muster_shared::values::Period;

/// Another worker may be able to call a Node NotReady. A kubelet that lives corrects that within ten seconds.
const KUBELET_CORRECTS: Period = Period::minutes(1);
/// Leases are read in batches, so a new node's first one shows some seconds after its Node.
const LEASE_SHOWS: Period = Period::seconds(5);
/// Failures that begin further apart than this are taken to have different causes.
const FAIL_TOGETHER: Period = Period::minutes(15);

pub enum Repair {
    Wait(Why<KeepReason>),
    Reset(Why<KeepReason>),
    Replace(String),
}

fn is_down(machine: &MachineInfo) -> bool {
    let is_running = !machine.is_bought() || machine.own_server().is_some_and(|server| server.power != Power::Off);
    let should_be_ready = machine.has_joined() && (machine.has_been_ready() || !machine.is_new());
    is_running && should_be_ready && !machine.is_ready()
}

/// The outage that has just begun or still lasts.
pub fn outage(machine: &MachineInfo) -> Option<Outage> {
    if machine.is_ready() || machine.is_powered_off() {
        return None;
    }
    // It may have been Ready for too short a time for any pass to see that.
    let last_ready = machine.node.and_then(|node| node.last_seen_ready);
    let known =
        machine.progress.outage.filter(|known| last_ready.is_none_or(|at| at.as_second() <= known.since.as_second()));
    if !is_down(machine) {
        return known;
    }
    let now = machine.snapshot.stamp().0;
    let mut outage = known.unwrap_or(Outage { since: claimed_start(machine).unwrap_or(now), reset_at: None });
    let last_reset = machine.own_server().and_then(|server| server.reset_at);
    if last_reset.is_some_and(|at| at >= outage.since) {
        outage.reset_at.get_or_insert(now);
    }
    Some(outage)
}

/// A command cannot wait and see, and deletes nothing, so it takes a joined machine's Node at its word.
fn claimed_start(machine: &MachineInfo) -> Option<Timestamp> {
    if machine.is_bought() || matches!(machine.snapshot.source, Source::Watches { .. }) {
        return None;
    }
    machine.node?.ready_changed_at
}

/// By pool. When many fail together, the cause is the network or the control plane, and new servers would fail too.
pub fn many_down<'a>(machines: &[MachineInfo<'a>]) -> BTreeMap<&'a str, String> {
    let mut in_cluster = Failures::default();
    let mut by_pool = BTreeMap::<&str, Failures>::new();
    let in_service: Vec<_> = machines.iter().filter(|machine| is_in_service(machine)).collect();
    let left_out = kept_after_lone_failure(&in_service);
    for machine in in_service.into_iter().filter(|it| left_out.get(it.pool_name()) != Some(&it.name)) {
        in_cluster.count(machine);
        if machine.pool.is_some() {
            by_pool.entry(machine.pool_name()).or_default().count(machine);
        }
    }
    by_pool.retain(|_, failures| failures.together() > 0);
    let explain = |own: Failures| own.too_many("its").or_else(|| in_cluster.too_many("the cluster's"));
    by_pool.into_iter().filter_map(|(pool, own)| Some((pool, explain(own)?))).collect()
}

fn is_in_service(machine: &MachineInfo) -> bool {
    let is_running = machine.own_server().is_some() && !machine.is_powered_off();
    // The count can call a removal off. If the removal changed the count, the two would undo each other without end.
    let is_past_return = machine.phase.is_drained() && !machine.can_call_off_removal();
    is_running && machine.has_been_ready() && !is_past_return
}

/// By pool: a machine that failed by itself, and that repair may not replace. It would make the next failure look like
/// an outage, and stop repair for good. There is only one, since servers that all die in turn do have a common cause.
fn kept_after_lone_failure<'a>(in_service: &[&MachineInfo<'a>]) -> BTreeMap<&'a str, &'a str> {
    let mut down: Vec<_> = in_service.iter().filter_map(|it| Some((it.progress.outage?.since, it))).collect();
    down.sort_by_key(|(since, _)| *since);
    let mut by_pool = BTreeMap::new();
    for (place, &(since, machine)) in down.iter().enumerate() {
        let follows_another = down[..place].last().is_some_and(|(before, _)| since < FAIL_TOGETHER.after(*before));
        let is_followed = down.get(place + 1).is_some_and(|(next, _)| *next < FAIL_TOGETHER.after(since));
        if !follows_another && !is_followed && (machine.spec().member.is_some() || machine.protection().is_some()) {
            by_pool.entry(machine.pool_name()).or_insert(machine.name);
        }
    }
    by_pool
}

#[derive(Default)]
struct Failures {
    in_service: usize,
    missing: usize,
    not_ready: usize,
}

impl Failures {
    fn count(&mut self, machine: &MachineInfo) {
        self.in_service += 1;
        match machine.node {
            None => self.missing += 1,
            Some(node) if !node.ready => self.not_ready += 1,
            Some(_) => {}
        }
    }

    /// A Node that was deleted and one that went silent have no cause in common.
    fn together(&self) -> usize {
        self.missing.max(self.not_ready)
    }

    fn too_many(&self, whose: &str) -> Option<String> {
        let (failed, all) = (self.together(), self.in_service);
        if failed < 2 || failed * 3 <= all {
            return None;
        }
        let (state, next_step) = if self.missing > self.not_ready {
            ("have lost their Node", "if those are not to come back, delete their Machines")
        } else {
            ("are not Ready", "check the network and the control plane")
        };
        Some(format!("{failed} of {whose} {all} servers {state}, so none is reset or replaced: {next_step}"))
    }
}

/// `many_down` is why its pool repairs nothing.
pub fn next(machine: &MachineInfo, many_down: Option<&String>) -> Option<Repair> {
    let rules = machine.pool?.spec.repair;
    let outage = machine.progress.outage?;
    if !machine.is_bought() || !is_down(machine) || machine.is_rebooting() {
        return None;
    }
    if let Some(cause) = many_down {
        return Some(Repair::Wait(KeepReason::ManyNodesDown.because(cause)));
    }
    let condition = match machine.node {
        None => "missing",
        Some(_) if machine.is_alive() => "NotReady, with a kubelet that runs,",
        Some(_) => "silent",
    };
    let state = format!("its Node has been {condition} since {}", clock(outage.since));
    let not_ready = |what: &str| KeepReason::NotReady.because(format!("{state}; {what}"));
    if !rules.enabled {
        // One that lives and was never Ready is left to go like any idle machine.
        if machine.is_alive() && !machine.has_been_ready() {
            return None;
        }
        return Some(Repair::Wait(not_ready("repair is turned off")));
    }
    if let Some(end) = still_waiting(machine, rules.not_ready_for, outage.since) {
        return Some(Repair::Wait(not_ready(&format!("it is repaired after {}", rules.not_ready_for)).until(end)));
    }
    if let Some(end) = awaiting_kubelet(machine, outage) {
        return Some(Repair::Wait(not_ready("its kubelet has up to a minute to say otherwise").until(end)));
    }
    let server = machine.own_server()?;
    // It may be migrating, or somebody may be rebuilding it.
    if server.power == Power::Changing {
        return Some(Repair::Wait(not_ready(&format!(
            "its server is neither running nor off, so only `kubectl delete mm {}` replaces it",
            machine.name
        ))));
    }
    let booting_since = server.last_changing.filter(|at| *at > outage.since && outage.reset_at.is_none());
    if let Some(end) = booting_since.and_then(|since| still_waiting(machine, rules.not_ready_for, since)) {
        return Some(Repair::Wait(not_ready("its server has only just been started").until(end)));
    }
    // A node that has lost its Node cannot authenticate again, so a reset would not help. And Cluster API has none.
    if outage.reset_at.is_none() && machine.node.is_some() && machine.has_agent() {
        let refused = server.refusal.as_ref().map(|refusal| format!("it is to be reset, but {refusal}"));
        return Some(Repair::Reset(not_ready(refused.as_deref().unwrap_or("it is being reset"))));
    }
    if let Some(end) = outage.reset_at.and_then(|reset_at| still_waiting(machine, rules.after_reset, reset_at)) {
        let why = not_ready(&format!("it was reset, and has {} to return", rules.after_reset));
        return Some(Repair::Wait(why.until(end)));
    }
    if machine.spec().member.is_some() {
        let advice = format!("a member is replaced only by `kubectl delete mm {}`", machine.name);
        return Some(Repair::Wait(not_ready(&advice)));
    }
    Some(Repair::Replace(if outage.reset_at.is_some() { format!("{state}, and a reset did not help") } else { state }))
}

/// A status counts against a live node only once its own kubelet has let it stand.
fn awaiting_kubelet(machine: &MachineInfo, outage: Outage) -> Option<Timestamp> {
    machine.node?;
    match machine.snapshot.cluster.leases.get(machine.node_name) {
        None => still_waiting(machine, LEASE_SHOWS, outage.since),
        Some(_) if !machine.is_alive() => None,
        Some(lease) => still_waiting(machine, KUBELET_CORRECTS, outage.since.max(lease.renewed_since)),
    }
}

/// When the period ends, unless it has.
fn still_waiting(machine: &MachineInfo, period: Period, since: Timestamp) -> Option<Timestamp> {
    machine.snapshot.next_of([period.after(machine.snapshot.watched(since))])
}
