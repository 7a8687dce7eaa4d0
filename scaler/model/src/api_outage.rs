//! How far the scheduler may lag after the API server was away.
//!
//! client-go's reflector pauses after each failure, for 0.8 to 1.6 s at first and twice as long each time, up to a
//! minute. Once the API server is back it sits out that pause, finds its watch expired, and sits out the next before it
//! lists. Until then the scheduler binds pods to Nodes as it last saw them.

use jiff::Timestamp;
use muster_shared::values::Period;
use serde::{Deserialize, Serialize};

/// Those two pauses take at most this many times as long as all before them, and `LEAST_LAG`.
const LAG_FACTOR: u32 = 6;
const LEAST_LAG: Period = Period::seconds(5);
const LONGEST_LAG: Period = Period::minutes(2);
/// The pauses start small again after this long without one.
const BACKOFF_RESETS_AFTER: Period = Period::minutes(2);

/// A time in which the API server could not be reached, once or again and again.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ApiOutage {
    pub since: Timestamp,
    pub until: Timestamp,
}

impl ApiOutage {
    /// Both as one, unless the earlier no longer matters.
    pub fn merged_with(self, other: Self) -> Self {
        let (earlier, later) = if self.since <= other.since { (self, other) } else { (other, self) };
        if later.since > BACKOFF_RESETS_AFTER.after(earlier.lag().after(earlier.until)) {
            return later;
        }
        Self { since: earlier.since, until: earlier.until.max(later.until) }
    }

    /// When the scheduler knows of a change at the latest. A further outage does not put that off, or an API server
    /// that keeps failing would keep every server.
    pub fn scheduler_sees(self, change_at: Timestamp) -> Timestamp {
        self.lag().after(self.until.min(change_at)).max(change_at)
    }

    fn lag(self) -> Period {
        let length = Period::between(self.since, self.until).0;
        Period(length.saturating_mul(LAG_FACTOR).saturating_add(LEAST_LAG.0)).min(LONGEST_LAG)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn outage(since: i64, until: i64) -> ApiOutage {
        ApiOutage { since: at(since), until: at(until) }
    }

    #[test]
    fn the_lag_grows_with_the_outage_up_to_two_minutes() {
        assert_eq!(outage(0, 3).scheduler_sees(at(10)), at(26));
        assert_eq!(outage(0, 3).scheduler_sees(at(40)), at(40));
        assert_eq!(outage(0, 600).scheduler_sees(at(610)), at(720));
        assert_eq!(outage(0, 600).scheduler_sees(at(100)), at(220));
    }

    #[test]
    fn outages_count_as_one_until_the_schedulers_pauses_have_started_again() {
        for (later, merged) in [((146, 150), (0, 150)), ((147, 150), (147, 150)), ((1, 2), (0, 3))] {
            let (first, later, merged) = (outage(0, 3), outage(later.0, later.1), outage(merged.0, merged.1));
            assert_eq!([first.merged_with(later), later.merged_with(first)], [merged; 2]);
        }
    }
}
