//! With hundreds of pools, most nodes are not for most pods. This finds the few that are without asking all.

use std::rc::Rc;

use foldhash::HashMap;

use super::NodeSpec;
use muster_model::{AnyOf, Needs, Toleration};

/// All of a pod that the answer depends on.
type Query<'a> = (&'a [AnyOf], &'a [Toleration]);

/// Some nodes, each under a number, in an order that the answers keep.
#[derive(Clone)]
pub struct NodeIndex<'a> {
    entries: Vec<(usize, Rc<NodeSpec>)>,
    /// By label and value: places in `entries`. A label is indexed when a pod first asks for it.
    by_label: HashMap<&'a str, HashMap<String, Vec<usize>>>,
    answers: HashMap<Query<'a>, Rc<[usize]>>,
}

impl<'a> NodeIndex<'a> {
    pub fn new(entries: impl Iterator<Item = (usize, Rc<NodeSpec>)>) -> Self {
        Self { entries: entries.collect(), by_label: HashMap::default(), answers: HashMap::default() }
    }

    /// The nodes that a pod selects, and whose taints it tolerates.
    pub fn open_to(&mut self, needs: &'a Needs) -> Rc<[usize]> {
        let Self { entries, by_label, answers } = self;
        let answer = answers.entry((&needs.node, &needs.tolerations)).or_insert_with(|| {
            for (key, _) in needs.required_labels() {
                by_label.entry(key).or_insert_with(|| index(entries, key));
            }
            let having = |(key, value)| by_label[key].get(value).map_or(&[][..], Vec::as_slice);
            let open = |(id, spec): &(usize, Rc<NodeSpec>)| spec.is_open_to(needs).then_some(*id);
            match needs.required_labels().map(having).min_by_key(|places| places.len()) {
                Some(places) => places.iter().filter_map(|&place| open(&entries[place])).collect(),
                None => entries.iter().filter_map(open).collect(),
            }
        });
        answer.clone()
    }
}

fn index(entries: &[(usize, Rc<NodeSpec>)], key: &str) -> HashMap<String, Vec<usize>> {
    let mut by_value = HashMap::<_, Vec<_>>::default();
    for (place, (_, spec)) in entries.iter().enumerate() {
        if let Some(value) = spec.label(key) {
            by_value.entry(value.clone()).or_default().push(place);
        }
    }
    by_value
}
