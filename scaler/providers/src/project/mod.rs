//! Keeps the snapshot's view of the Hetzner project true, with as few requests as will do.

mod backoff;
mod discovery;
mod holds;
mod lost_orders;
mod outcomes;
mod reading;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use jiff::Timestamp;
pub use outcomes::Outcome;

use self::backoff::Backoff;

/// When things were last read, and what is being waited for.
#[derive(Default)]
pub struct Tracker {
    listed_at: Option<Timestamp>,
    catalog_at: Option<Timestamp>,
    discovered_at: Option<Timestamp>,
    groups_at: Option<Timestamp>,
    /// Since when a server has been changing, so that the listing is read more often.
    stirred_at: Option<Timestamp>,
    /// Set while readings fail.
    retry: Option<Backoff>,
    /// By Machine name, while requests about its server fail.
    failing_calls: BTreeMap<String, Backoff>,
    /// By pool name, while Hetzner cannot serve its orders.
    failing_orders: BTreeMap<String, Backoff>,
    /// Until when the rest of the request budget is left to the project's other tools.
    thrifty_until: Option<Timestamp>,
    token_mark: String,
    /// When `refresh` next has something to do.
    pub next_read: Option<Timestamp>,
}
