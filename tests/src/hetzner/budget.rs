//! The rate limit: a bucket that refills evenly over an hour.

use std::time::Instant;

pub struct Budget {
    limit: f64,
    remaining: f64,
    updated: Instant,
}

impl Budget {
    pub(super) fn per_hour(limit: u32) -> Self {
        Self { limit: limit.into(), remaining: limit.into(), updated: Instant::now() }
    }

    /// As if other tools had used the rest.
    pub fn leave(&mut self, remaining: u32) {
        (self.remaining, self.updated) = (remaining.into(), Instant::now());
    }

    pub(super) fn spend(&mut self) -> Result<(), String> {
        let refill = self.updated.elapsed().as_secs_f64() * self.limit / 3600.0;
        (self.remaining, self.updated) = ((self.remaining + refill).min(self.limit), Instant::now());
        if self.remaining < 1.0 {
            return Err(format!("limit of {} requests per hour reached", self.limit));
        }
        self.remaining -= 1.0;
        Ok(())
    }

    pub(super) fn headers(&self) -> [(&'static str, String); 3] {
        let until_full = (self.limit - self.remaining) * 3600.0 / self.limit;
        [
            ("ratelimit-limit", self.limit.to_string()),
            ("ratelimit-remaining", self.remaining.floor().to_string()),
            ("ratelimit-reset", (jiff::Timestamp::now().as_second() + until_full.ceil() as i64).to_string()),
        ]
    }
}
