//! How long a machine is left in peace after its removal was called off.

use jiff::Timestamp;
use muster_shared::{resources::Setback, values::Period};

use super::MachineInfo;

const FIRST_PAUSE: Period = Period::minutes(60);
/// A try bills its successors for an hour, which a day's saving is meant to pay for.
const LONGEST_PAUSE: Period = Period::minutes(24 * 60);
/// Setbacks that are further apart are not in a row.
const FORGOTTEN_AFTER: Period = Period::minutes(8 * 24 * 60);

impl MachineInfo<'_> {
    /// One that happens now.
    pub fn new_setback(&self, detail: String) -> Setback {
        let last = self.stored.spec.abandoned.as_ref();
        let last = last.filter(|last| !self.snapshot.has_lasted(FORGOTTEN_AFTER, last.at.0));
        let repeats = last.map(|last| last.repeats.unwrap_or(0).saturating_add(1));
        Setback { at: self.snapshot.stamp(), detail, repeats }
    }
}

/// When its machine may be drained again.
pub fn next_drain(setback: &Setback) -> Timestamp {
    FIRST_PAUSE.after(setback.at.0)
}

/// When a successor may be bought for its machine again.
pub fn next_successor(setback: &Setback) -> Timestamp {
    FIRST_PAUSE.backoff(4, setback.repeats.unwrap_or(0), LONGEST_PAUSE).after(setback.at.0)
}
