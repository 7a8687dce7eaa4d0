//! Servers in a row that never joined or never became Ready, and the pause that follows.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use muster_model::{Absence, MachineInfo, ServerState};
use muster_shared::{
    resources::{JoinFailures, RemovalReason},
    values::Period,
};

use crate::machines::PlannedMachines;

const TOLERATED: u32 = 2;
/// For a server that has failed its checks.
const MOST_SUCCESSORS: u32 = 3;
const FIRST_PAUSE: Period = Period::minutes(5);
const LONGEST_PAUSE: Period = Period::minutes(60);

/// Counts each failure once, by the time that was saved with it. Any node that becomes Ready later ends the run.
pub fn count(known: Option<JoinFailures>, machines: &PlannedMachines, pool: &str) -> Option<JoinFailures> {
    // An order that made no server says nothing about joining.
    let bought = machines.in_pool(pool).filter(|machine| machine.progress.server_id.is_some());
    let last_join = bought.clone().filter_map(|machine| machine.progress.ready_at).max();
    let known = known.filter(|failures| Some(failures.at.0) >= last_join);
    let counted_until = known.as_ref().map(|failures| failures.at.0).or(last_join);

    let failures = bought.filter_map(|machine| Some((failed_at(machine)?, machine)));
    let mut fresh: Vec<_> = failures.filter(|(at, _)| Some(*at) > counted_until).collect();
    fresh.sort_by_key(|(at, _)| *at);
    let Some(&(at, last)) = fresh.last() else { return known };
    let mut locations = known.as_ref().map(|failures| failures.locations.clone()).unwrap_or_default();
    let mut unfinished = known.as_ref().map(|failures| failures.unfinished.clone()).unwrap_or_default();
    for (_, machine) in &fresh {
        note_failure(machine, &mut locations, &mut unfinished);
    }
    let in_a_row = fresh.iter().map(|(_, machine)| failed_before(machine).saturating_add(1)).max().unwrap_or(0);
    // Servers that fail together are one try, so only a failure after a pause lengthens the next.
    let mut pauses = known.as_ref().and_then(|failures| failures.pauses);
    if known.as_ref().and_then(pause_after).is_some_and(|end| at >= end) {
        pauses = Some(pauses.unwrap_or(0).saturating_add(1));
    }
    Some(JoinFailures {
        count: known.map_or(0, |failures| failures.count).saturating_add(fresh.len() as u32).max(in_a_row),
        at: Time(at),
        detail: format!("{}: {}", last.name, cause(last)),
        locations,
        unfinished,
        pauses,
    })
}

/// Only a server that was never made counts against a type. A bad profile or network would otherwise buy ever dearer servers.
pub(super) fn note_failure(machine: &MachineInfo, locations: &mut Vec<String>, unfinished: &mut Vec<String>) {
    let Some(purchase) = machine.purchase() else { return };
    locations.retain(|location| *location != purchase.location);
    locations.push(purchase.location.clone());
    let is_gone = matches!(machine.server.state, ServerState::Gone(Absence::NotFound));
    let has_failed = machine.own_server().is_some_and(|server| server.was_never_made);
    let offer = offer_key(&purchase.server_type, &purchase.location);
    if (is_gone || has_failed) && machine.has_agent() && !machine.has_joined() && !unfinished.contains(&offer) {
        unfinished.push(offer);
    }
}

pub(super) fn offer_key(server_type: &str, location: &str) -> String {
    format!("{server_type}/{location}")
}

/// The provider's word if it could not finish the server, and otherwise the agent's.
fn cause(machine: &MachineInfo) -> String {
    if machine.phase.removal().is_some_and(|removal| has_vanished(machine, removal.reason)) {
        let provider = &machine.provider().name;
        return format!("its server vanished before it joined: {provider} could not finish it, or somebody deleted it");
    }
    let of_provider = machine.own_server().and_then(|server| server.failure.as_ref());
    of_provider.map_or_else(
        || machine.why_not_joined(),
        |cause| format!("{} could not finish it: {cause}", machine.provider().name),
    )
}

fn failed_at(machine: &MachineInfo) -> Option<Timestamp> {
    if machine.has_failed_checks() {
        // It goes only after its successors, so the time of that would count it against one that has passed.
        let is_given_up = machine.phase.is_leaving() || failed_before(machine) >= MOST_SUCCESSORS;
        return machine.progress.joined_at.filter(|_| is_given_up);
    }
    let removal = machine.spec().removal.as_ref()?;
    let was_never_ready = removal.reason == RemovalReason::Unhealthy && !machine.has_been_ready();
    if never_joined(machine, removal.reason) || was_never_ready { Some(removal.since.0) } else { None }
}

pub(super) fn never_joined(machine: &MachineInfo, reason: RemovalReason) -> bool {
    reason == RemovalReason::NeverJoined || has_vanished(machine, reason)
}

/// Hetzner may take a server away that it could not finish. Cluster API takes machines away for reasons of its own.
fn has_vanished(machine: &MachineInfo, reason: RemovalReason) -> bool {
    reason == RemovalReason::ServerGone && machine.has_agent() && !machine.has_joined()
}

fn failed_before(machine: &MachineInfo) -> u32 {
    machine.purchase().and_then(|purchase| purchase.failed_before).unwrap_or(0)
}

/// How many servers in a row have failed their checks before the one that the pool buys now.
pub fn failed_in_a_row(known: Option<&JoinFailures>, machines: &PlannedMachines, pool: &str) -> Option<u32> {
    let failed =
        machines.in_pool(pool).filter(|machine| machine.has_failed_checks() && machine.spec().member.is_none());
    let still_there = failed.map(|machine| failed_before(machine).saturating_add(1)).max();
    // After a pause there is one try, and no successor.
    still_there.max(known.map(|failures| failures.count).filter(|count| *count > MOST_SUCCESSORS))
}

/// Until when the pool buys nothing.
pub fn pause_after(failures: &JoinFailures) -> Option<Timestamp> {
    if failures.count <= TOLERATED {
        return None;
    }
    Some(FIRST_PAUSE.backoff(2, failures.pauses.unwrap_or(0), LONGEST_PAUSE).after(failures.at.0))
}
