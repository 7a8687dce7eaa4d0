use std::{
    hash::{DefaultHasher, Hash, Hasher},
    rc::Rc,
};

use foldhash::HashMap;
use muster_model::{Needs, TO_BE_DELETED};
use muster_shared::resources::{Taint, TaintEffect};

use crate::scheduling::{NodeId, NodeSpec};

pub type TallyId = usize;
pub(super) type KeyId = usize;
pub(super) type ScopeId = usize;
/// A hash of the topology label's value, or the node's own id for the hostname.
pub(super) type Domain = u64;

const HOSTNAME: KeyId = 0;

#[derive(Default)]
pub struct Topology<'a> {
    pub(super) keys: Vec<&'a str>,
    pub(super) tallies: Vec<Tally>,
    pub(super) scopes: Vec<Scope<'a>>,
    /// Each scope is under one label and value that its nodes must have, or else among the `open_scopes`.
    pub(super) scopes_by_label: HashMap<&'a str, HashMap<&'a str, Vec<ScopeId>>>,
    pub(super) open_scopes: Vec<ScopeId>,
}

pub(super) struct Tally {
    pub(super) key: KeyId,
    /// Only spread constraints have one.
    pub(super) scope: Option<ScopeId>,
}

/// The nodes that a spread constraint compares.
pub(super) struct Scope<'a> {
    pub(super) key: KeyId,
    pub(super) needs: &'a Needs,
    pub(super) honours_affinity: bool,
    pub(super) honours_taints: bool,
}

/// How one pod is tied to others.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Links {
    pub counted_in: Vec<TallyId>,
    /// Must be zero where it goes.
    pub avoids: Vec<TallyId>,
    /// Must not be zero where it goes.
    pub seeks: Vec<TallyId>,
    pub(super) spreads: Vec<SpreadLink>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct SpreadLink {
    pub(super) tally: TallyId,
    pub(super) max_skew: u32,
    pub(super) min_domains: u32,
}

impl Links {
    /// No other pod's place can keep this one off a node.
    pub fn is_free(&self) -> bool {
        self.avoids.is_empty() && !self.waits_for_others()
    }

    /// Another pod's place can open a node to this one.
    pub fn waits_for_others(&self) -> bool {
        !(self.seeks.is_empty() && self.spreads.is_empty())
    }
}

/// Where a node stands in the topology.
#[derive(Clone, Default)]
pub struct Position {
    /// By key. `None` where it lacks the label.
    pub(super) domains: Vec<Option<Domain>>,
    pub(super) scopes: Vec<ScopeId>,
}

impl Position {
    pub(super) fn domain(&self, key: KeyId, node: NodeId) -> Option<Domain> {
        self.domains[key].map(|domain| if key == HOSTNAME { node as Domain } else { domain })
    }
}

impl Topology<'_> {
    pub fn locate(&self, spec: &NodeSpec) -> Position {
        let hash = |value: &String| {
            let mut hasher = DefaultHasher::new();
            value.hash(&mut hasher);
            hasher.finish()
        };
        let contains = |id: &ScopeId| {
            let scope = &self.scopes[*id];
            scope.needs.spread.iter().all(|spread| spec.label(&spread.term.topology_key).is_some())
                && (!scope.honours_affinity || spec.is_selected_by(scope.needs))
                && (!scope.honours_taints || spec.untolerated(scope.needs).is_none())
        };
        let labelled = self.scopes_by_label.iter().filter_map(|(key, scopes)| scopes.get(spec.label(key)?.as_str()));
        Position {
            domains: self.keys.iter().map(|key| spec.label(key).map(hash)).collect(),
            scopes: labelled.flatten().chain(&self.open_scopes).copied().filter(contains).collect(),
        }
    }

    /// The same position if the taint of a drain changes nothing about it.
    pub fn when_drained(&self, position: &Rc<Position>) -> Rc<Position> {
        let taint = Taint { key: TO_BE_DELETED.into(), value: String::new(), effect: TaintEffect::NoSchedule };
        let stays_in = |id: &ScopeId| !self.scopes[*id].honours_taints || self.scopes[*id].needs.tolerates(&taint);
        if position.scopes.iter().all(stays_in) {
            return position.clone();
        }
        let scopes = position.scopes.iter().copied().filter(stays_in).collect();
        Rc::new(Position { domains: position.domains.clone(), scopes })
    }

    pub fn is_per_node(&self, tally: TallyId) -> bool {
        self.tallies[tally].key == HOSTNAME
    }

    pub fn zone_tallies(&self, links: &Links) -> impl Iterator<Item = TallyId> {
        let spread = links.spreads.iter().map(|spread| &spread.tally);
        let tallies = links.counted_in.iter().chain(&links.avoids).chain(&links.seeks).chain(spread);
        tallies.copied().filter(|&tally| !self.is_per_node(tally))
    }

    pub fn same_zones(&self, links: &Links, positions: [&Position; 2]) -> bool {
        let [one, other] = positions.map(|position| &position.domains);
        self.zone_tallies(links).map(|tally| self.tallies[tally].key).all(|key| one[key] == other[key])
    }
}
