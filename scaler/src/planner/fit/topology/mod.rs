//! Pod affinity, anti-affinity and spread, reduced to counting.
//!
//! Each distinct rule becomes a *tally*: a count of certain pods in each domain of a topology key.
//! Every pod knows which tallies count it and which it must consult, so a check costs a few lookups
//! however many pods there are.

mod census;
mod index;

use std::hash::{DefaultHasher, Hash, Hasher};

pub use census::Census;

use super::{HostId, Site};
use crate::snapshot::Needs;

pub type TallyId = usize;
type KeyId = usize;
type ScopeId = usize;
/// A hash of the topology label's value, or the host's own id for the hostname.
type Domain = u64;

const HOSTNAME: KeyId = 0;

pub struct Topology<'a> {
    keys: Vec<&'a str>,
    tallies: Vec<Tally>,
    scopes: Vec<Scope<'a>>,
}

struct Tally {
    key: KeyId,
    /// Only spread constraints have one.
    scope: Option<ScopeId>,
}

/// The hosts that a spread constraint compares.
struct Scope<'a> {
    key: KeyId,
    needs: &'a Needs,
    honours_affinity: bool,
    honours_taints: bool,
}

/// How one pod is tied to others.
#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub struct Links {
    pub counted_in: Vec<TallyId>,
    /// Must be zero where it goes.
    pub avoids: Vec<TallyId>,
    /// Must not be zero where it goes.
    pub seeks: Vec<TallyId>,
    spreads: Vec<SpreadLink>,
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct SpreadLink {
    tally: TallyId,
    max_skew: u32,
    min_domains: u32,
}

impl Links {
    /// No other pod's place can keep this one off a host.
    pub fn is_free(&self) -> bool {
        self.avoids.is_empty() && !self.waits_for_others()
    }

    /// Another pod's place can open a host to this one.
    pub fn waits_for_others(&self) -> bool {
        !(self.seeks.is_empty() && self.spreads.is_empty())
    }
}

/// Where a host stands in the topology.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Position {
    /// By key. `None` where it lacks the label.
    domains: Vec<Option<Domain>>,
    /// By scope.
    in_scope: Vec<bool>,
}

impl Position {
    fn domain(&self, key: KeyId, host: HostId) -> Option<Domain> {
        self.domains[key].map(|domain| if key == HOSTNAME { host as Domain } else { domain })
    }
}

impl Topology<'_> {
    pub fn locate(&self, site: &Site) -> Position {
        let hash = |value: &String| {
            let mut hasher = DefaultHasher::new();
            value.hash(&mut hasher);
            hasher.finish()
        };
        let contains = |scope: &Scope| {
            scope.needs.spread.iter().all(|spread| site.labels.contains_key(&spread.term.topology_key))
                && (!scope.honours_affinity || site.is_selected_by(scope.needs))
                && (!scope.honours_taints || site.untolerated(scope.needs).is_none())
        };
        Position {
            domains: self.keys.iter().map(|key| site.labels.get(*key).map(hash)).collect(),
            in_scope: self.scopes.iter().map(contains).collect(),
        }
    }

    pub fn is_per_host(&self, tally: TallyId) -> bool {
        self.tallies[tally].key == HOSTNAME
    }

    pub fn zone_tallies(&self, links: &Links) -> impl Iterator<Item = TallyId> {
        let spread = links.spreads.iter().map(|spread| &spread.tally);
        let tallies = links.counted_in.iter().chain(&links.avoids).chain(&links.seeks).chain(spread);
        tallies.copied().filter(|&tally| !self.is_per_host(tally))
    }

    pub fn zones(&self, links: &Links, site: &Site) -> Vec<Option<Domain>> {
        self.zone_tallies(links).map(|tally| site.position.domains[self.tallies[tally].key]).collect()
    }
}
