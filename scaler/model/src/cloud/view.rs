use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::{Catalog, Orphan, ServerStatus};

/// The provider's part of the snapshot.
#[derive(Clone, Debug, Default)]
pub struct Cloud {
    /// The provider, as sentences call it.
    pub name: &'static str,
    pub currency: String,
    /// False when planning from files, where Machines are taken at their word.
    pub is_live: bool,
    /// Why the last reading failed. Nothing is bought or deleted meanwhile.
    pub stale: Option<String>,
    /// Why it takes no order from any pool until a person has acted.
    pub locked_out: Option<String>,
    /// By pool. Only pools that buy have one.
    pub catalogs: BTreeMap<String, Catalog>,
    /// By Machine.
    pub servers: BTreeMap<String, ServerStatus>,
    pub orphans: Vec<Orphan>,
    /// Names that belong to somebody else's server.
    pub taken_names: BTreeSet<String>,
    /// How many more orders may be sent now.
    pub orders_allowed: usize,
    /// When time alone next changes any of this.
    pub deadline: Option<Timestamp>,
}
