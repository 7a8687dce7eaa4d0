//! Pauses that grow while a request keeps failing.

use jiff::Timestamp;
use muster_shared::values::Period;

#[derive(Clone, Copy, Default)]
pub struct Backoff {
    pub failures: u32,
    /// When the next attempt may be made.
    pub until: Timestamp,
}

impl Backoff {
    /// Each pause is twice the last, less up to a third at random, so that what failed together is not repeated together.
    pub fn fail(&mut self, first: Period, longest: Period, now: Timestamp) -> Timestamp {
        // Requests that were under way together count as one failure.
        if now >= self.until {
            let whole = first.backoff(2, self.failures, longest).0;
            self.until = Period(whole.mul_f64(1.0 - fastrand::f64() / 3.0)).after(now);
            self.failures = self.failures.saturating_add(1);
        }
        self.until
    }
}
