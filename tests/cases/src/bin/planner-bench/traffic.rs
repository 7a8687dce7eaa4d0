//! Two made-up days of demand.

use std::f64::consts::TAU;

use fastrand::Rng;

pub const DAY: u64 = 24 * HOUR;
pub const HOUR: u64 = 3600;
/// What may be bought for them.
pub const TYPES: [&str; 4] = ["cx23", "cx33", "cx43", "cx53"];
pub const LOCATION: &str = "fsn1";

/// One pod's part in the day. Times are seconds from midnight.
#[derive(Clone, Copy)]
pub struct Visit {
    pub arrives: u64,
    pub stay: Stay,
    /// Millicores and MiB.
    pub size: (u32, u32),
}

#[derive(Clone, Copy)]
pub enum Stay {
    /// A job, which needs this long once it runs.
    For(u64),
    /// A replica, which is no longer wanted from then on.
    Until(u64),
}

impl Visit {
    /// For how long it is wanted.
    pub fn seconds(&self) -> u64 {
        match self.stay {
            Stay::For(seconds) => seconds,
            Stay::Until(end) => end - self.arrives,
        }
    }
}

/// Pipelines of 2 to 12 jobs: six an hour from 08:00 to 18:00, and one in two hours otherwise.
pub fn ci_jobs(random: &mut Rng) -> Vec<Visit> {
    let mut visits = Vec::new();
    for arrives in (0..DAY - HOUR).step_by(60) {
        let per_hour = if (8 * HOUR..18 * HOUR).contains(&arrives) { 6.0 } else { 0.5 };
        for _ in 0..if random.f64() < per_hour / 60.0 { random.u32(2..=12) } else { 0 } {
            let millicores = [500, 1000, 1000, 2000, 3000][random.usize(..5)];
            let size = (millicores, millicores * random.u32(1..=2));
            visits.push(Visit { arrives, stay: Stay::For(random.u64(3..=25) * 60), size });
        }
    }
    visits
}

/// A Deployment that is resized every five minutes, from about 6 replicas at 04:00 to about 60 at 16:00.
pub fn web_replicas(random: &mut Rng) -> Vec<Visit> {
    let (mut visits, mut serving) = (Vec::<Visit>::new(), Vec::new());
    for now in (0..DAY).step_by(300) {
        let tide = 0.5 - 0.5 * (TAU * (now as f64 / DAY as f64 - 4.0 / 24.0)).cos();
        let wanted = ((6.0 + 54.0 * tide) * (0.9 + 0.2 * random.f64())).round() as usize;
        while serving.len() < wanted {
            serving.push(visits.len());
            visits.push(Visit { arrives: now, stay: Stay::Until(DAY), size: (500, 768) });
        }
        serving.drain(wanted..).for_each(|newest| visits[newest].stay = Stay::Until(now));
    }
    visits
}
