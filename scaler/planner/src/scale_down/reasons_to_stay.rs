//! Reasons to stay that need no look at a machine's pods.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use muster_model::{KeepReason, ServerState, Why, clock, last_report, paused};

use crate::{machines::PlannedMachine, outdated};

/// Starts or ends the times that are left to tools which reboot or upgrade nodes.
pub fn note_maintenance(machine: &mut PlannedMachine) {
    let is_cordoned = machine.is_bought() && machine.node.is_some_and(|node| node.is_cordoned_by_another());
    let is_behind = outdated::version_lag(machine).is_some();
    let now = machine.snapshot.stamp();
    let notes = &mut machine.decision.notes;
    run_timer(&mut notes.cordoned_since, is_cordoned, &now);
    run_timer(&mut notes.behind_since, is_behind, &now);
}

fn run_timer(since: &mut Option<Time>, runs: bool, now: &Time) {
    if runs {
        since.get_or_insert_with(|| now.clone());
    } else {
        *since = None;
    }
}

/// `awaited` is its successor, while that is not Ready.
pub fn reason_to_stay(machine: &PlannedMachine, awaited: Option<&str>) -> Option<Why<KeepReason>> {
    if !machine.is_bought() {
        let mut detail = "Muster did not buy it, and never removes it".to_owned();
        if machine.has_stopped_counting() {
            detail += "; while it is down, it counts towards neither min nor max";
        }
        return Some(KeepReason::Joined.because(detail));
    }
    in_doubt(machine)
        .or_else(|| not_there_yet(machine))
        .or_else(|| pool_stands_still(machine))
        .or_else(|| machine.protection())
        .or_else(|| in_service(machine, awaited))
}

pub fn in_doubt(machine: &PlannedMachine) -> Option<Why<KeepReason>> {
    let provider = machine.provider();
    if let Some(cause) = &provider.stale {
        return Some(KeepReason::ViewIncomplete.because(format!("nothing is deleted while {cause}")));
    }
    Some(match &machine.server.state {
        ServerState::Unconfirmed => {
            KeepReason::ViewIncomplete.because(format!("its server is missing from {}'s listing", provider.name))
        }
        ServerState::Disowned(server) if machine.is_being_taken_back() => {
            KeepReason::Starting.because(format!("it is being taken back, and server {} is yet to be labelled", server.id))
        }
        ServerState::Disowned(server) if server.machine_uid.is_some() => KeepReason::NotOurs.because(format!(
            "the labels of server {} name this cluster but another Machine, as after a restore from a backup: `kubectl delete mm {}` deletes no server, and lets Muster take this one back",
            server.id, machine.name
        )),
        ServerState::Disowned(server) => KeepReason::NotOurs.because(format!(
            "the labels of server {} no longer name this cluster and this Machine: restore them, or remove its label muster.k3s/cluster and delete the Machine to let the server be",
            server.id
        )),
        ServerState::Gone(_) if !machine.has_agent() => KeepReason::ServerNotVisible.because(format!(
            "{} does not show its Machine, but its node has lately been alive: check that the scaler reads the right management cluster",
            provider.name
        )),
        ServerState::Gone(_) => KeepReason::ServerNotVisible.because(format!(
            "{} does not show its server, but its node, or another that is not shown, has lately been alive: check that the token is for the right project",
            provider.name
        )),
        // Only a pool that cannot be read is both absent and paused.
        _ if machine.pool.is_none() && machine.is_paused() => KeepReason::PoolMissing.because(format!(
            "pool {0} cannot be read: `muster why pool/{0}` says what to correct",
            machine.pool_name()
        )),
        _ if machine.pool.is_none() => KeepReason::PoolMissing.because(format!(
            "there is no pool {}: create it, or run `kubectl delete mm {}`",
            machine.pool_name(),
            machine.name
        )),
        // At its type's min it can still be replaced, so that is left to the simulation.
        _ => return machine.held_by_provider().filter(|why| why.reason != KeepReason::PoolAtMin).cloned(),
    })
}

pub fn pool_stands_still(machine: &PlannedMachine) -> Option<Why<KeepReason>> {
    let pool = machine.pool_name();
    if machine.is_paused() {
        return Some(KeepReason::Paused.because(paused(pool, "")));
    }
    let fault = machine.snapshot.calendar(pool).bad_schedules.first()?;
    Some(
        KeepReason::BadSchedule.because(format!("pool {pool} may need it for a schedule that cannot be read: {fault}")),
    )
}

fn not_there_yet(machine: &PlannedMachine) -> Option<Why<KeepReason>> {
    if !machine.has_joined() {
        return Some(KeepReason::Starting.because(format!("it is joining: {}", last_report(machine.stored))));
    }
    let until = machine.rebooting_until()?;
    Some(KeepReason::Rebooting.because("it is shutting down, and has five minutes to come back").until(until))
}

fn in_service(machine: &PlannedMachine, awaited: Option<&str>) -> Option<Why<KeepReason>> {
    let notes = &machine.decision.notes;
    Some(if let Some(member) = &machine.spec().member {
        KeepReason::Member.because(format!("it is the member {member} of pool {}", machine.pool_name()))
    } else if !machine.has_been_ready() && machine.is_new() {
        KeepReason::Starting.because("its Node is not yet Ready and free of startup taints")
    } else if machine.node.is_none() {
        KeepReason::NotReady.because("its Node has been deleted")
    } else if !machine.is_ready() && (machine.has_been_ready() || !machine.is_alive()) {
        // One that is alive but was never Ready is of no use to anyone, and goes like any idle machine.
        KeepReason::NotReady.because("its Node is not Ready")
    } else if let Some(why) = cordoned_by_another(machine) {
        why
    } else if !notes.pods.is_empty() {
        KeepReason::WaitingPods.because("pods that it was bought for are still waiting")
    } else if !notes.replaces.is_empty() {
        KeepReason::Replacement.because(match &notes.replaces[..] {
            [first, others @ ..] if others.len() > 2 => {
                format!("it takes the place of {first} and {} others", others.len())
            }
            few => format!("it takes the place of {}", few.join(", ")),
        })
    } else {
        KeepReason::AwaitingReplacement.because(format!("it is drained once {} is Ready", awaited?))
    })
}

/// Such a node looks idle, and whoever cordoned it may hold a lock until it is back: kured then reboots no other.
pub fn cordoned_by_another(machine: &PlannedMachine) -> Option<Why<KeepReason>> {
    let since = machine.decision.notes.cordoned_since.as_ref()?.0;
    let until = machine.snapshot.next_of([machine.snapshot.settings.cordon_patience.after(since)])?;
    let detail = format!(
        "somebody else has cordoned it, so it is left alone until {}, and may go after that; it takes no pods, and costs {} a month: `kubectl uncordon {}` when you are done",
        clock(until),
        machine.monthly_cost(),
        machine.node_name
    );
    Some(KeepReason::Cordoned.because(detail).until(until))
}
