//! Pod affinity, anti-affinity and spread, reduced to counting.
//!
//! Each distinct rule becomes a *tally*: a count of certain pods in each domain of a topology key.
//! Every pod knows which tallies count it and which it must consult, so a check costs a few lookups
//! however many pods there are.

mod census;
mod index;

use std::hash::{DefaultHasher, Hash, Hasher};

pub use census::Census;

use foldhash::HashMap;

use super::{HostId, Site};
use crate::snapshot::Needs;

pub type TallyId = usize;
type KeyId = usize;
type ScopeId = usize;
/// A hash of the topology label's value, or the host's own id for the hostname.
type Domain = u64;

const HOSTNAME: KeyId = 0;

#[derive(Default)]
pub struct Topology<'a> {
    keys: Vec<&'a str>,
    tallies: Vec<Tally>,
    scopes: Vec<Scope<'a>>,
    /// Each scope is under one label and value that its hosts must have, or else among the `open_scopes`.
    scopes_by_label: HashMap<&'a str, HashMap<&'a str, Vec<ScopeId>>>,
    open_scopes: Vec<ScopeId>,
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
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Links {
    pub counted_in: Vec<TallyId>,
    /// Must be zero where it goes.
    pub avoids: Vec<TallyId>,
    /// Must not be zero where it goes.
    pub seeks: Vec<TallyId>,
    spreads: Vec<SpreadLink>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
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
#[derive(Clone, Default)]
pub struct Position {
    /// By key. `None` where it lacks the label.
    domains: Vec<Option<Domain>>,
    scopes: Vec<ScopeId>,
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
        let contains = |id: &ScopeId| {
            let scope = &self.scopes[*id];
            scope.needs.spread.iter().all(|spread| site.labels.contains_key(&spread.term.topology_key))
                && (!scope.honours_affinity || site.is_selected_by(scope.needs))
                && (!scope.honours_taints || site.untolerated(scope.needs).is_none())
        };
        let labelled =
            self.scopes_by_label.iter().filter_map(|(key, scopes)| scopes.get(site.labels.get(*key)?.as_str()));
        Position {
            domains: self.keys.iter().map(|key| site.labels.get(*key).map(hash)).collect(),
            scopes: labelled.flatten().chain(&self.open_scopes).copied().filter(contains).collect(),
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

    pub fn same_zones(&self, links: &Links, sites: [&Site; 2]) -> bool {
        let [one, other] = sites.map(|site| &site.position.domains);
        self.zone_tallies(links).map(|tally| self.tallies[tally].key).all(|key| one[key] == other[key])
    }
}
