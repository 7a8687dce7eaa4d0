use std::{fmt, str::FromStr, time::Duration};

use jiff::{SignedDuration, Timestamp};

use super::{BadValue, scalar};

/// Far enough below what a clock can hold that no deadline overflows.
const LONGEST: Period = Period::minutes(1000 * 366 * 24 * 60);

/// A length of time, such as `90s` or `1h30m`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Period(pub Duration);

impl Period {
    pub const fn seconds(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }

    pub const fn minutes(minutes: u64) -> Self {
        Self::seconds(minutes * 60)
    }

    /// Whole seconds from `start` to `end`; zero if `end` comes first.
    pub fn between(start: Timestamp, end: Timestamp) -> Self {
        Self::seconds(end.duration_since(start).as_secs().try_into().unwrap_or(0))
    }

    /// This first pause, grown by `factor` for each of the `earlier` ones.
    pub fn backoff(self, factor: u32, earlier: u32, longest: Self) -> Self {
        Self(self.0.saturating_mul(factor.saturating_pow(earlier))).min(longest)
    }

    /// When this period began if it ends at `end`.
    pub fn before(self, end: Timestamp) -> Timestamp {
        end.checked_sub(self.0).unwrap_or(Timestamp::MIN)
    }

    /// When this period ends if it begins at `start`.
    pub fn after(self, start: Timestamp) -> Timestamp {
        start.checked_add(self.0).unwrap_or(Timestamp::MAX)
    }
}

impl FromStr for Period {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        let duration = text.parse::<SignedDuration>().ok().and_then(|duration| duration.try_into().ok());
        match duration.map(Self) {
            Some(period) if period <= LONGEST => Ok(period),
            Some(_) => Err(BadValue::new(text, "a duration of at most 1,000 years")),
            None => Err(BadValue::new(text, "a duration with a unit, such as 90s, 10m or 1h30m")),
        }
    }
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let duration = SignedDuration::try_from(self.0).unwrap_or(SignedDuration::MAX);
        f.write_str(&format!("{duration:#}").replace(' ', ""))
    }
}

impl serde::Serialize for Period {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

scalar!(Period, {"type": "string", "pattern": "^([0-9]{1,6}h)?([0-9]{1,6}m)?([0-9]{1,6}s)?$", "minLength": 2});

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn periods_read_as_they_print() {
        for (text, seconds) in [("0s", 0), ("45s", 45), ("10m", 600), ("1h30m", 5400)] {
            assert_eq!(text.parse(), Ok(Period::seconds(seconds)));
            assert_eq!(Period::seconds(seconds).to_string(), text);
        }
        assert!("10".parse::<Period>().is_err());
        assert!("-5m".parse::<Period>().is_err());
    }

    #[test]
    fn the_longest_that_a_resource_can_hold_is_read_and_no_deadline_overflows() {
        assert!("999999h999999m999999s".parse::<Period>().is_ok());
        assert!("2562047788015215h".parse::<Period>().unwrap_err().to_string().contains("at most 1,000 years"));
    }

    #[test]
    fn a_pause_grows_up_to_its_limit() {
        let pauses = [0, 1, 2, u32::MAX].map(|earlier| Period::minutes(5).backoff(4, earlier, Period::minutes(60)));
        assert_eq!(pauses, [5, 20, 60, 60].map(Period::minutes));
    }
}
