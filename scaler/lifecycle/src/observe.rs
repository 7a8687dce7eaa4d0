//! Brings every machine up to date with what has happened to it, before the planner looks.

use muster_model::{Absence, MachineInfo, Machines, Phase, Progress, ServerState, ServerStatus, Snapshot, Verdict};
use muster_shared::{
    keys,
    resources::{Machine, Stage},
};

use crate::{drain, progress, repair, transitions::next_phase, verdicts};

pub fn observe<'a>(snapshot: &'a Snapshot<'a>) -> Machines<'a> {
    let mut all = Vec::new();
    for (name, stored) in snapshot.cluster.machines.iter().chain(&snapshot.cloud.unrecorded) {
        // Of a Machine that no provider answers for, nothing is known, and so nothing is done about it.
        let Some(server) = snapshot.cloud.servers.get(name) else { continue };
        let mut machine = as_stored(snapshot, name, stored, server);
        machine.progress = progress::of(&machine);
        machine.progress.outage = repair::outage(&machine);
        all.push(machine);
    }
    all.sort_by_key(|machine| machine.name);
    let unseen_alive = unseen_alive(snapshot, &all);
    for machine in all.iter_mut().filter(|machine| machine.has_agent()) {
        machine.unseen_alive = unseen_alive;
    }
    let mut machines = Machines { many_down: repair::many_down(&all), unseen_alive, all };

    let judgements: Vec<_> = machines.all.iter().map(|machine| verdicts::judge(&machines, machine)).collect();
    for (machine, judgement) in machines.all.iter_mut().zip(judgements) {
        machine.phase = next_phase(machine, &judgement.verdict);
        machine.is_stuck_draining = drain::is_stuck(machine);
        machine.keep = judgement.keep.filter(|_| !machine.phase.is_leaving());
        if let Some(detail) = judgement.setback {
            machine.setback = Some(machine.new_setback(detail));
        }
        if let Verdict::Remove(why) = judgement.verdict {
            machine.removal_detail = Some(why.detail);
        }
    }
    machines
}

fn as_stored<'a>(
    snapshot: &'a Snapshot<'a>,
    name: &'a str,
    stored: &'a Machine,
    server: &'a ServerStatus,
) -> MachineInfo<'a> {
    let owns_node = match server.state {
        // Only the node's own identity can report these stages.
        ServerState::NotBought { .. } => stored.spec.joined_at.is_some() || stored.stage() >= Some(Stage::Registered),
        ServerState::Assumed => true,
        ServerState::Ordering(_) => false,
        _ => !server.has_foreign_node,
    };
    MachineInfo {
        snapshot,
        name,
        node_name: stored.node_name(),
        stored,
        pool: snapshot.cluster.pools.get(&stored.spec.pool),
        node: snapshot.cluster.nodes.get(stored.node_name()).filter(|_| owns_node),
        server,
        phase: Phase::read(stored),
        progress: Progress::read(&stored.spec),
        setback: stored.spec.abandoned.clone(),
        keep: None,
        removal_detail: stored.spec.removal.as_ref().and_then(|removal| removal.detail.clone()),
        is_stuck_draining: false,
        unseen_alive: None,
    }
}

fn unseen_alive<'a>(snapshot: &Snapshot<'a>, machines: &[MachineInfo<'a>]) -> Option<&'a str> {
    // A provider that makes nodes itself says so when it does not find what a pool names.
    let mut machines = machines.iter().filter(|machine| machine.has_agent());
    if machines.clone().any(|machine| machine.own_server().is_some() || machine.is_disowned()) {
        return None;
    }
    // A drained one may have been deleted just before the scaler restarted, and its Lease only be taken for fresh.
    let is_unseen = |machine: &MachineInfo| {
        let may_run = !machine.phase.is_drained() || machine.snapshot.has_shown_life(machine.node_name);
        matches!(machine.server.state, ServerState::Gone(Absence::NotFound)) && may_run
    };
    // The watch of Leases may lag, and Kubernetes soon marks a Node whose server has really gone.
    let seems_alive = |machine: &MachineInfo| machine.is_alive() || (machine.is_ready() && !machine.phase.is_drained());
    if let Some(machine) = machines.clone().find(|machine| is_unseen(machine) && seems_alive(machine)) {
        return Some(machine.name);
    }
    let is_any_missing = machines.any(|machine| matches!(machine.server.state, ServerState::Gone(Absence::NotFound)));
    if is_any_missing { unseen_and_unreadable(snapshot) } else { None }
}

/// The living node of a Machine that cannot be read. In the right project, its server would show as an orphan.
fn unseen_and_unreadable<'a>(snapshot: &Snapshot<'a>) -> Option<&'a str> {
    if !snapshot.cloud.orphans.is_empty() {
        return None;
    }
    let cluster = snapshot.cluster;
    let is_cloud_server =
        |name| cluster.nodes.get(name).is_some_and(|it| keys::cloud_server(&it.provider_id).is_some());
    let unreadable = cluster.unreadable.keys().filter(|(kind, _)| kind == "Machine");
    unreadable.map(|(_, name)| name.as_str()).find(|&name| is_cloud_server(name) && snapshot.is_alive(name))
}
