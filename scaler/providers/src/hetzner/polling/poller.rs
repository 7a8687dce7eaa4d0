use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::backoff::Backoff;

/// When things were last read, and what is being waited for.
#[derive(Default)]
pub struct Poller {
    pub(super) listed_at: Option<Timestamp>,
    /// Whether there is an earlier listing of this project to compare the next one with.
    pub(super) has_listed: bool,
    /// This cluster's servers that have dropped out of the listing, until each has been asked for by its id.
    pub(super) unlisted: BTreeSet<i64>,
    pub(super) catalog_at: Option<Timestamp>,
    pub(super) discovered_at: Option<Timestamp>,
    /// Since when the k3s server has shown fewer keys, firewalls and networks than the defaults have.
    pub(super) fewer_discovered_since: Option<Timestamp>,
    pub(super) groups_at: Option<Timestamp>,
    /// Since when a server has been changing, so that the listing is read more often.
    pub(super) changing_since: Option<Timestamp>,
    /// Set while readings fail.
    pub(super) retry: Option<Backoff>,
    /// By Machine name, while requests about its server fail.
    pub(super) failing_calls: BTreeMap<String, Backoff>,
    /// By pool name, while Hetzner cannot serve its orders.
    pub(super) failing_orders: BTreeMap<String, Backoff>,
    /// Until when the rest of the request budget is left to the project's other tools.
    pub(super) thrifty_until: Option<Timestamp>,
    /// `None` before the first reading.
    pub(super) token_changes: Option<u64>,
    /// When `refresh` next has something to do.
    pub(super) next_read: Option<Timestamp>,
}
