//! The steps of a removal: taint, drain, wait for volumes, then delete the server, the Node and the Machine.

use jiff::Timestamp;
use muster_model::{
    Absence, Act, Blocked, Deletion, MachineInfo, NodeEdit, Phase, Power, Removal, Server, ServerState, Steering, Step,
    TO_BE_DELETED, clock, counted, paused,
};
use muster_shared::{
    drain::{CordonCause, taken_over_at},
    keys,
    resources::{Taint, TaintEffect},
};

use crate::{
    acts::act_on,
    drain::Drain,
    transitions::{has_node_to_drain, scheduler_lags_until},
    volumes,
};

/// The value tells Muster's exclusion from somebody else's.
const OURS: &str = "muster";

/// Marks the Node of a machine that is leaving, and clears that of one that stays after all.
pub fn node_steps(machine: &MachineInfo) -> Vec<Step> {
    let Some(node) = machine.node else { return Vec::new() };
    // Its drain follows the provider's own rules and hooks.
    if machine.is_being_deleted_by_provider() {
        return Vec::new();
    }
    let taint = |value| Taint { key: TO_BE_DELETED.into(), value, effect: TaintEffect::NoSchedule };
    let exclusion = node.labels.get(keys::NO_LOAD_BALANCERS);
    let removal = machine.phase.removal().filter(|_| !machine.is_disowned());

    let mut edit = NodeEdit::default();
    if removal.is_some() {
        if !node.has_taint(TO_BE_DELETED) {
            edit.add_taints.push(taint(machine.snapshot.now.as_second().to_string()));
        }
        if exclusion.is_none() {
            edit.labels.insert(keys::NO_LOAD_BALANCERS.into(), Some(OURS.into()));
        }
    } else {
        // On a joined machine the taint may be that of a Cluster Autoscaler that owns it.
        let is_ours = exclusion.is_some_and(|value| value == OURS);
        if node.has_taint(TO_BE_DELETED) && (is_ours || machine.is_bought()) {
            edit.remove_taints.push(taint(String::new()));
        }
        if is_ours {
            edit.labels.insert(keys::NO_LOAD_BALANCERS.into(), None);
        }
    }
    let mut steps = Vec::new();
    if !edit.is_empty() {
        steps.push(Step::EditNode(edit));
    }
    if removal.is_none() && node.is_cordoned_for(CordonCause::Removal) {
        steps.push(Step::Uncordon(CordonCause::Removal));
    }
    steps
}

pub fn drain_steps(machine: &MachineInfo, removal: Removal, steering: &Steering) -> Vec<Step> {
    if halted_by(machine).is_some() { Vec::new() } else { Drain::of(machine, removal).steps(&steering.not_yet) }
}

/// Before the agent is asked to drain at all.
pub fn take_over(machine: &MachineInfo, removal: Removal, steering: &Steering) -> Option<Step> {
    let needs_the_scaler = steering.scaler_evicts || Drain::of(machine, removal).lone_replicas().next().is_some();
    let is_taken_over = taken_over_at(machine.stored).is_some_and(|at| at >= removal.since);
    if machine.has_agent() && needs_the_scaler && !is_taken_over { Some(Step::TakeOverDrain) } else { None }
}

pub fn blocked(machine: &MachineInfo) -> Option<Blocked> {
    match machine.phase {
        Phase::Draining(removal) => Drain::of(machine, removal).blocked_by().map(Blocked::Drain),
        Phase::Deleting { .. } | Phase::PoweringOff { .. } => {
            let server = machine.own_server()?;
            let protection = server.delete_protection.as_ref().map(|lift| format!("has delete protection: {lift}"));
            let cause = protection.or_else(|| server.refusal.clone())?;
            Some(Blocked::Deletion(format!("its server is drained and still billed, but {cause}")))
        }
        _ => None,
    }
}

/// In the pass that finds its node empty.
pub fn confirmation(machine: &MachineInfo) -> Vec<Step> {
    if Phase::read(machine.stored).is_drained() { Vec::new() } else { confirm_drained(machine) }
}

/// The watches may lag, and show a taint that has since been taken off, or miss a pod.
fn confirm_drained(machine: &MachineInfo) -> Vec<Step> {
    let removal = match machine.phase {
        Phase::Deleting { removal, .. } => removal,
        // No pod runs on a server that is off.
        Phase::PoweringOff { removal, .. } if !machine.is_powered_off() => removal,
        _ => return Vec::new(),
    };
    if !has_node_to_drain(machine, removal) {
        return Vec::new();
    }
    let except = Drain::of(machine, removal).returned.iter().map(|named| named.pod.uid.clone()).collect();
    vec![Step::ConfirmTainted, Step::ConfirmEmpty { except }]
}

fn halted_by(machine: &MachineInfo) -> Option<String> {
    // Where the server went before the pause, its Node would only keep pods from starting elsewhere.
    if machine.is_paused() && !matches!(machine.server.state, ServerState::Gone(_)) {
        return Some(paused(machine.pool_name(), ""));
    }
    machine.provider().stale.clone().filter(|_| machine.is_bought())
}

pub fn deletion_steps(machine: &MachineInfo) -> Vec<Step> {
    let mut steps = deletion(machine).steps;
    // The watches may lag. A Node that they have yet to show may already run pods, and so may one that is gone.
    if shows_no_node(machine) && !steps.is_empty() && !machine.is_disowned() {
        if machine.own_server().is_some() {
            steps.insert(0, Step::ConfirmEmpty { except: Vec::new() });
        }
        steps.insert(0, Step::ConfirmNoNode);
    } else if matches!(steps.as_slice(), [Step::Act(_, Act::Delete { .. } | Act::PowerOff)]) {
        // Either may have waited long since the drain.
        steps = [confirm_drained(machine), steps].concat();
    }
    steps
}

fn shows_no_node(machine: &MachineInfo) -> bool {
    !machine.snapshot.cluster.nodes.contains_key(machine.node_name)
}

/// Why a machine is leaving, and what it waits for.
pub fn describe(machine: &MachineInfo) -> String {
    let progress = match (machine.phase, halted_by(machine)) {
        (phase, _) if !phase.is_leaving() => return String::new(),
        (_, Some(cause)) => Some(format!("nothing is deleted while {cause}")),
        (Phase::Draining(removal), _) => {
            let drain = Drain::of(machine, removal);
            match (drain.blocked_by(), drain.remaining.len()) {
                (Some(cause), _) => Some(format!("its drain is blocked: {cause}")),
                (None, 0) => scheduler_lags_until(machine, removal).map(|end| {
                    format!("the API server was away, so the scheduler may put pods on it until {}", clock(end))
                }),
                (None, remaining) if machine.is_stuck_draining => {
                    Some(format!("its drain is overdue, with {} to go: see its events", counted(remaining, "pod")))
                }
                (None, remaining) => {
                    // An optional drain began only since its budgets let it end.
                    let budget = machine.snapshot.refusing_budget(machine.node_name);
                    let waits = budget.filter(|_| !removal.reason.is_optional()).map(|budget| format!(": {budget}"));
                    Some(format!(
                        "it is draining, with {} to go{}",
                        counted(remaining, "pod"),
                        waits.unwrap_or_default()
                    ))
                }
            }
        }
        _ => deletion(machine).remark,
    };
    match (machine.removal_detail.clone(), progress) {
        (Some(reason), Some(progress)) => format!("{reason}; {progress}"),
        (reason, progress) => {
            reason.or(progress).unwrap_or_else(|| "its server, Node and Machine are being deleted".into())
        }
    }
}

#[derive(Default)]
struct DeletionSteps {
    steps: Vec<Step>,
    remark: Option<String>,
}

impl DeletionSteps {
    fn waits(remark: impl Into<String>) -> Self {
        Self { steps: Vec::new(), remark: Some(remark.into()) }
    }
}

fn deletion(machine: &MachineInfo) -> DeletionSteps {
    let Some(drained_at) = machine.phase.drained_at() else {
        return DeletionSteps::default();
    };
    let is_stored = Phase::read(machine.stored).drained_at() == Some(drained_at);
    if !is_stored || halted_by(machine).is_some() {
        return DeletionSteps::default();
    }
    if let (ServerState::Gone(Absence::NotFound), Some(node)) = (&machine.server.state, machine.unseen_alive) {
        return DeletionSteps::waits(format!(
            "{} shows neither its server nor any other, yet node {node} is alive: check that the token is for the right project",
            machine.provider().name
        ));
    }
    match &machine.server.state {
        ServerState::Exists(server) => delete_server(machine, server, drained_at),
        // A token for another project gets the same answer.
        ServerState::Gone(Absence::NotFound) if machine.is_alive() => DeletionSteps::waits(format!(
            "{} does not show its server, but its node has lately been alive",
            machine.provider().name
        )),
        ServerState::Gone(_) | ServerState::NotBought { .. } => delete_node_and_machine(machine),
        ServerState::Disowned(_) if machine.server.released.is_some() => {
            DeletionSteps { steps: vec![Step::DeleteMachine], remark: None }
        }
        ServerState::Disowned(server) => DeletionSteps {
            steps: vec![Step::DeleteMachine],
            remark: Some(format!(
                "server {} and its Node stay, since its labels no longer name this Machine",
                server.id
            )),
        },
        ServerState::Ordering(_) => DeletionSteps::waits("it is not yet known whether its order made a server"),
        ServerState::Unconfirmed => DeletionSteps::waits("it is not yet known whether it still has a server"),
        ServerState::Assumed => DeletionSteps::default(),
    }
}

fn delete_node_and_machine(machine: &MachineInfo) -> DeletionSteps {
    let mut steps = Vec::new();
    if machine.node.is_some() {
        steps.push(Step::DeleteNode);
    }
    if let Deletion::Waits(cause) = &machine.server.deletion {
        return DeletionSteps { steps, remark: Some(cause.clone()) };
    }
    steps.push(Step::DeleteMachine);
    DeletionSteps { steps, remark: None }
}

fn delete_server(machine: &MachineInfo, server: &Server, drained_at: Timestamp) -> DeletionSteps {
    if let Some(how_to_lift) = &server.delete_protection {
        return DeletionSteps::waits(format!("its server has delete protection: {how_to_lift}"));
    }
    match &machine.server.deletion {
        Deletion::Possible | Deletion::Begun(None) => {}
        Deletion::Waits(cause) | Deletion::Begun(Some(cause)) => return DeletionSteps::waits(cause),
        Deletion::Impossible(why) => return DeletionSteps::waits(&why.detail),
        Deletion::UnderWay => return DeletionSteps::waits(format!("{} has yet to finish", machine.provider().name)),
    }
    // No drain reaches the pods of a Node that somebody has deleted. Kubernetes ends them within a minute or so.
    let left_behind = machine.snapshot.pods_to_drain(machine.node_name).len();
    if left_behind > 0 && shows_no_node(machine) {
        let pods = counted(left_behind, "pod");
        return DeletionSteps::waits(format!("its Node is gone, and Kubernetes has yet to delete the {pods} on it"));
    }
    let attached = volumes::attached(machine);
    let volumes = counted(attached, "volume");
    if attached > 0 && !machine.snapshot.has_passed(volumes::detach_deadline(machine, drained_at)) {
        return DeletionSteps::waits(format!("{volumes} must detach first"));
    }
    let is_powering_off = matches!(machine.phase, Phase::PoweringOff { .. });
    if attached > 0 && server.power != Power::Off && machine.has_agent() {
        return DeletionSteps {
            steps: act_on(machine, Act::PowerOff).filter(|_| is_powering_off).into_iter().collect(),
            remark: Some(format!("{volumes} did not detach in time, so it is powered off first")),
        };
    }
    // Otherwise a server that is off by now was powered off by a person, and stays.
    let even_if_off = is_powering_off || machine.is_deleted() || !machine.has_run();
    DeletionSteps {
        steps: act_on(machine, Act::Delete { even_if_off }).into_iter().collect(),
        remark: server.refusal.clone(),
    }
}
