//! When a machine that could go does go.

use jiff::Timestamp;
use muster_model::{KeepReason, MachineInfo, Why, clock};
use muster_shared::{resources::NodePool, values::Period};

const HOUR: u64 = 3600;
/// How long the window for a removal stays open.
const WINDOW: u64 = 7 * 60;

/// What has to fit into the rest of the paid hour.
#[derive(Clone, Copy)]
pub enum Change {
    Removal,
    /// Its successor has to boot first.
    Replacement,
}

/// Why it does not go yet, given that it could have gone from `since` on.
pub fn wait(pool: &NodePool, machine: &MachineInfo, since: Timestamp, change: Change) -> Option<Why<KeepReason>> {
    let snapshot = machine.snapshot;
    let rules = pool.spec.scale_down;
    let since = snapshot.watched(since);
    let (state, fate) = match change {
        Change::Removal => ("been unneeded", "go"),
        Change::Replacement => ("been larger or dearer than its pods need", "be replaced"),
    };
    let due = rules.idle_for.after(since);
    if !snapshot.has_passed(due) {
        let detail = format!("it has {state} since {}, and may {fate} after {}", clock(since), rules.idle_for);
        return Some(KeepReason::NotIdleLongEnough.because(detail).until(due));
    }
    let moment = next_window(machine.bought_at(), snapshot.now, change).min(Period::seconds(HOUR).after(due));
    if !rules.use_paid_hour || snapshot.has_passed(moment) {
        return None;
    }
    let detail =
        format!("it has {state} since {}, but its hour is paid for: it will {fate} at {}", clock(since), clock(moment));
    Some(KeepReason::PaidHour.because(detail).until(moment))
}

/// When the window that is open now, or else the next, opens. Each started hour is billed.
fn next_window(bought: Timestamp, now: Timestamp, change: Change) -> Timestamp {
    let opens = match change {
        Change::Removal => 50 * 60,
        Change::Replacement => 45 * 60,
    };
    let age = Period::between(bought, now).0.as_secs();
    let has_closed = age % HOUR >= opens + WINDOW;
    let hour = age / HOUR + u64::from(has_closed);
    Period::seconds(hour * HOUR + opens).after(bought)
}
