//! Servers that did not take the pod that they were bought for.
//!
//! The fault may be that one server's, or that of every server that the pool would buy. So the server stops counting
//! as room at once, while the pool's pause starts short, and grows with each try that ends the same way.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use muster_shared::{resources::Refusal, values::Period};

use crate::machines::PlannedMachines;

const FIRST_PAUSE: Period = Period::minutes(5);
const DAY: Period = Period::minutes(24 * 60);
/// Keeps the status small when many pods without a controller are refused.
const MOST: usize = 100;

/// What a new refusal says about the pool's other servers.
#[derive(Clone, Copy, PartialEq)]
pub enum Evidence {
    None,
    /// Another one like it would do.
    OthersAreFine,
}

pub fn pause_ends(refusal: &Refusal) -> Timestamp {
    refusal.until.as_ref().map_or_else(|| DAY.after(refusal.at.0), |until| until.0)
}

/// It is remembered for a day beyond its pause, so that the next pause can be longer.
pub fn forgotten_at(refusal: &Refusal) -> Timestamp {
    DAY.after(pause_ends(refusal))
}

/// What is left of a stored refusal.
pub fn review(machines: &PlannedMachines, pool: &str, mut refusal: Refusal) -> Option<Refusal> {
    let snapshot = machines.snapshot;
    let has_taken_one =
        |node: &str| snapshot.pods_on(node).any(|named| named.pod.recurring_workload() == refusal.workload);
    refusal.machines.retain(|name| machines.named(name).is_some_and(|id| !has_taken_one(machines[id].node_name)));
    if was_taken_after_all(machines, pool, &refusal) {
        refusal.pauses = None;
        refusal.until = Some(refusal.at.clone());
    }
    let is_settled = refusal.until.is_some() && refusal.pauses.is_none() && refusal.machines.is_empty();
    if is_settled || snapshot.has_passed(forgotten_at(&refusal)) { None } else { Some(refusal) }
}

fn was_taken_after_all(machines: &PlannedMachines, pool: &str, refusal: &Refusal) -> bool {
    let node = machines.snapshot.cluster.pods.get(&refusal.pod).and_then(|pod| pod.node());
    let Some(taker) = node.and_then(|node| machines.named(node)).map(|id| &machines[id]) else { return false };
    let its_type = taker.purchase().map(|purchase| &purchase.server_type);
    taker.pool_name() == pool && refusal.server_type.as_ref().is_none_or(|refuser| Some(refuser) == its_type)
}

/// `new` names one server, which was ordered at `ordered_at`.
pub fn add(known: &mut Vec<Refusal>, mut new: Refusal, ordered_at: Timestamp, evidence: Evidence) {
    let place = known.iter().position(|old| old.workload == new.workload && old.server_type == new.server_type);
    if let Some(old) = place.map(|place| &mut known[place]).filter(|old| ordered_at < old.at.0) {
        // It was ordered before anything was known, so it is no further try.
        new.machines.retain(|name| !old.machines.contains(name));
        old.machines.append(&mut new.machines);
        return;
    }
    let old = place.map(|place| known.remove(place));
    let pauses = match &old {
        None if evidence == Evidence::OthersAreFine => 0,
        None => 1,
        Some(old) => old.pauses.unwrap_or(0).saturating_add(1),
    };
    new.machines.extend(old.into_iter().flat_map(|old| old.machines));
    new.pauses = Some(pauses);
    new.until = Some(Time(pause(pauses).after(new.at.0)));
    known.push(new);
    known.drain(..known.len().saturating_sub(MOST));
}

fn pause(number: u32) -> Period {
    let Some(earlier) = number.checked_sub(1) else { return Period::default() };
    FIRST_PAUSE.backoff(4, earlier, DAY)
}
