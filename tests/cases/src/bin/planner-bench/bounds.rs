//! What a day would cost an autoscaler that knew the future, with servers that boot at once.

use muster_cases::CATALOG;

use super::traffic::{DAY, HOUR, LOCATION, TYPES, Visit};

const MINUTE: u64 = 60;

pub fn hourly_price(server_type: &str) -> f64 {
    CATALOG.hourly_price(CATALOG.server_type(server_type).unwrap(), LOCATION, true).unwrap().as_f64()
}

fn lowest_price_of_a_core() -> f64 {
    let per_core = TYPES.map(|name| hourly_price(name) / f64::from(CATALOG.server_type(name).unwrap().cores));
    per_core.into_iter().fold(f64::MAX, f64::min)
}

/// Every core is paid for at the lowest price there is, and only while a pod wants it.
pub fn by_the_second(visits: &[Visit]) -> f64 {
    let core_hours = |visit: &Visit| f64::from(visit.size.0) / 1000.0 * visit.seconds() as f64 / HOUR as f64;
    visits.iter().map(core_hours).sum::<f64>() * lowest_price_of_a_core()
}

/// The same, but a core is had for whole hours. Buying each only when it is missing takes the fewest.
pub fn by_started_hours(visits: &[Visit]) -> f64 {
    let mut paid_until = Vec::new();
    let mut core_hours = 0;
    for now in (0..DAY).step_by(MINUTE as usize) {
        let present = visits.iter().filter(|visit| (visit.arrives..visit.arrives + visit.seconds()).contains(&now));
        let cores = present.map(|visit| visit.size.0 as usize).sum::<usize>().div_ceil(1000);
        paid_until.retain(|&until| now < until);
        while paid_until.len() < cores {
            paid_until.push(now + HOUR);
            core_hours += 1;
        }
    }
    f64::from(core_hours) * lowest_price_of_a_core()
}
