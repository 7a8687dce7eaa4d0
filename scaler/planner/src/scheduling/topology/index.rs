//! Finds the distinct rules among all pods, and which pods each one counts.

use std::{rc::Rc, sync::Arc};

use foldhash::{HashMap, HashSet};
use muster_shared::{keys, resources::Labels};

use super::rules::{KeyId, Links, Scope, ScopeId, SpreadLink, Tally, TallyId, Topology};
use muster_model::{AnyOf, Needs, Pod, PodSet, PodTerm, Selector, Table, Toleration};

/// Which pods a tally counts.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Counts<'a> {
    /// Those that are in every one of these sets.
    Selected(Vec<&'a PodSet>),
    /// Those that have an anti-affinity to this set. It binds pods of the set just as much.
    Repelling(&'a PodSet),
}

type ScopeKey<'a> = (KeyId, Vec<&'a str>, Option<&'a [AnyOf]>, Option<&'a [Toleration]>);

type Selection<'a> = (TallyId, Vec<&'a PodSet>);

struct Index<'a> {
    topology: Topology<'a>,
    known: HashMap<(Counts<'a>, KeyId, Option<ScopeId>), TallyId>,
    known_scopes: HashMap<ScopeKey<'a>, ScopeId>,
    /// Tallies of selected pods under one label that such a pod must have, or under `None`.
    by_label: HashMap<Option<(&'a str, &'a str)>, Vec<Selection<'a>>>,
    /// From the tally of a set to that of the pods which repel it.
    repelled_by: HashMap<TallyId, TallyId>,
}

impl<'a> Topology<'a> {
    /// Returns each pod's links too, in order. Equal links are one allocation.
    pub fn new(pods: impl Iterator<Item = &'a Pod> + Clone, namespaces: &Table<Labels>) -> (Self, Vec<Rc<Links>>) {
        let mut index = Index {
            topology: Self { keys: vec![keys::HOSTNAME], ..Self::default() },
            known: HashMap::default(),
            known_scopes: HashMap::default(),
            by_label: HashMap::default(),
            repelled_by: HashMap::default(),
        };
        // Every rule must be known before any pod is matched against them.
        let mut own_links = HashMap::default();
        for pod in pods.clone() {
            own_links.entry(Arc::as_ptr(&pod.needs)).or_insert_with(|| index.own_links(&pod.needs));
        }
        if index.topology.tallies.is_empty() {
            return (index.topology, std::iter::repeat_n(Rc::default(), pods.count()).collect());
        }
        let (mut by_shape, mut distinct) = (HashMap::default(), HashSet::<Rc<Links>>::default());
        let links = pods.map(|pod| {
            let shape = (Arc::as_ptr(&pod.needs), Arc::as_ptr(&pod.labels), Arc::as_ptr(&pod.namespace));
            let links = by_shape.entry(shape).or_insert_with(|| {
                let links = Rc::new(index.links(own_links[&shape.0].clone(), pod, namespaces));
                distinct.insert(links.clone());
                distinct.get(&links).cloned().unwrap_or(links)
            });
            links.clone()
        });
        let links = links.collect();
        (index.topology, links)
    }
}

impl<'a> Index<'a> {
    fn key(&mut self, term: &'a PodTerm) -> KeyId {
        let keys = &mut self.topology.keys;
        keys.iter().position(|key| *key == term.topology_key).unwrap_or_else(|| {
            keys.push(&term.topology_key);
            keys.len() - 1
        })
    }

    fn tally(&mut self, counts: Counts<'a>, key: KeyId, scope: Option<ScopeId>) -> TallyId {
        *self.known.entry((counts.clone(), key, scope)).or_insert_with(|| {
            let id = self.topology.tallies.len();
            self.topology.tallies.push(Tally { key, scope });
            if let Counts::Selected(sets) = counts {
                let label =
                    sets.iter().filter_map(|set| set.selector.as_ref()).flat_map(Selector::required_labels).next();
                self.by_label.entry(label).or_default().push((id, sets));
            }
            id
        })
    }

    /// The links that follow from a pod's own rules.
    fn own_links(&mut self, needs: &'a Needs) -> Links {
        let mut links = Links::default();
        for term in &needs.anti_affinity {
            let key = self.key(term);
            let selected = self.tally(Counts::Selected(vec![&term.pods]), key, None);
            let repelling = self.tally(Counts::Repelling(&term.pods), key, None);
            self.repelled_by.insert(selected, repelling);
            links.avoids.push(selected);
            links.counted_in.push(repelling);
        }
        for term in &needs.affinity {
            // The scheduler counts only pods that match all of the affinity terms.
            let (all, key) = (needs.affinity.iter().map(|term| &term.pods).collect(), self.key(term));
            links.seeks.push(self.tally(Counts::Selected(all), key, None));
        }
        for spread in &needs.spread {
            let key = self.key(&spread.term);
            let (honours_affinity, honours_taints) = (spread.honours_affinity, spread.honours_taints);
            let all_keys = needs.spread.iter().map(|spread| spread.term.topology_key.as_str()).collect();
            let identity = (
                key,
                all_keys,
                honours_affinity.then_some(&*needs.node),
                honours_taints.then_some(&*needs.tolerations),
            );
            let scope = *self.known_scopes.entry(identity).or_insert_with(|| {
                let Topology { scopes, scopes_by_label, open_scopes, .. } = &mut self.topology;
                let listed_under = match needs.required_labels().last().filter(|_| honours_affinity) {
                    Some((key, value)) => scopes_by_label.entry(key).or_default().entry(value).or_default(),
                    None => open_scopes,
                };
                listed_under.push(scopes.len());
                scopes.push(Scope { key, needs, honours_affinity, honours_taints });
                scopes.len() - 1
            });
            let tally = self.tally(Counts::Selected(vec![&spread.term.pods]), key, Some(scope));
            links.spreads.push(SpreadLink { tally, max_skew: spread.max_skew, min_domains: spread.min_domains });
        }
        links
    }

    /// Adds those that follow from other pods' rules.
    fn links(&self, mut links: Links, pod: &'a Pod, namespaces: &Table<Labels>) -> Links {
        let labels = pod.labels.iter().map(|(key, value)| Some((key.as_str(), value.as_str())));
        for (tally, sets) in labels.chain([None]).filter_map(|label| self.by_label.get(&label)).flatten() {
            if sets.iter().all(|set| contains(set, pod, namespaces)) {
                links.counted_in.push(*tally);
                links.avoids.extend(self.repelled_by.get(tally));
            }
        }
        for tallies in [&mut links.counted_in, &mut links.avoids] {
            tallies.sort_unstable();
            tallies.dedup();
        }
        links
    }
}

fn contains(set: &PodSet, pod: &Pod, namespaces: &Table<Labels>) -> bool {
    let namespace_label = |key: &str| match key {
        // The API server sets this on every namespace, so files need not.
        "kubernetes.io/metadata.name" => Some(pod.namespace.as_str()),
        _ => namespaces.get(&*pod.namespace)?.get(key).map(String::as_str),
    };
    set.selector.as_ref().is_some_and(|selector| selector.matches(&pod.labels))
        && (set.namespaces.contains(&pod.namespace)
            || set.namespace_selector.as_ref().is_some_and(|selector| selector.accepts(namespace_label)))
}
