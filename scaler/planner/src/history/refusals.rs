//! Servers that did not take the pod that they were bought for.

use jiff::Timestamp;
use muster_shared::{resources::Refusal, values::Period};

use crate::machines::PlannedMachines;

const LASTS: Period = Period::minutes(24 * 60);
/// Keeps the status small when many pods without a controller are refused.
const MOST: usize = 100;

pub fn ends(refusal: &Refusal) -> Timestamp {
    LASTS.after(refusal.at.0)
}

pub fn still_holds(machines: &PlannedMachines, pool: &str, refusal: &Refusal) -> bool {
    !machines.snapshot.has_passed(ends(refusal)) && !was_taken_after_all(machines, pool, refusal)
}

fn was_taken_after_all(machines: &PlannedMachines, pool: &str, refusal: &Refusal) -> bool {
    let node = machines.snapshot.cluster.pods.get(&refusal.pod).and_then(|pod| pod.node());
    let Some(taker) = node.and_then(|node| machines.named(node)).map(|id| &machines[id]) else { return false };
    let its_type = taker.purchase().map(|purchase| &purchase.server_type);
    taker.pool_name() == pool && refusal.server_type.as_ref().is_none_or(|refuser| Some(refuser) == its_type)
}

pub fn add(known: &mut Vec<Refusal>, new: Refusal) {
    if !known.iter().any(|old| old.workload == new.workload && old.server_type == new.server_type) {
        known.push(new);
    }
    known.drain(..known.len().saturating_sub(MOST));
}
