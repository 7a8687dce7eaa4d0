//! Keeps the snapshot's view of the Hetzner project true, with as few requests as will do.

mod discovery;
mod lost_orders;
mod outcomes;
mod reading;

use jiff::Timestamp;
pub use outcomes::Outcome;

/// When things were last read, and what is being waited for.
#[derive(Default)]
pub struct Tracker {
    listed_at: Option<Timestamp>,
    catalog_at: Option<Timestamp>,
    discovered_at: Option<Timestamp>,
    groups_at: Option<Timestamp>,
    /// Since when a server has been changing, so that the listing is read more often.
    stirred_at: Option<Timestamp>,
    /// Failed readings in a row, and when to try again.
    retry: Option<(u32, Timestamp)>,
    /// Until when the rest of the request budget is left to the project's other tools.
    thrifty_until: Option<Timestamp>,
    token_mark: String,
    /// When `refresh` next has something to do.
    pub next_read: Option<Timestamp>,
}
