//! The items that are still to be packed, hardest first.

use super::fill::Candidate;

pub struct Queue {
    candidates: Vec<Candidate>,
    /// By item: its place in `candidates`.
    places: Vec<Option<usize>>,
    /// How many, from the first, are used up.
    done: usize,
}

impl Queue {
    pub fn new(candidates: Vec<Candidate>) -> Self {
        let mut places = vec![None; candidates.iter().map(|candidate| candidate.item + 1).max().unwrap_or(0)];
        candidates.iter().enumerate().for_each(|(place, candidate)| places[candidate.item] = Some(place));
        Self { candidates, places, done: 0 }
    }

    pub fn first(&mut self) -> Option<Candidate> {
        self.done += self.candidates[self.done..].iter().take_while(|candidate| candidate.left == 0).count();
        self.candidates.get(self.done).copied()
    }

    fn place_of(&self, item: usize) -> Option<usize> {
        *self.places.get(item)?
    }

    /// Those of these items, which are ascending, that are left. It walks the shorter of the two lists.
    pub fn among(&self, items: &[usize]) -> Vec<Candidate> {
        let (waiting, is_left) = (&self.candidates[self.done..], |candidate: &Candidate| candidate.left > 0);
        if waiting.len() <= items.len() {
            let is_among = |candidate: &Candidate| items.binary_search(&candidate.item).is_ok();
            return waiting.iter().copied().filter(is_left).filter(is_among).collect();
        }
        let places = items.iter().filter_map(|&item| self.place_of(item));
        let mut places: Vec<_> = places.filter(|&place| is_left(&self.candidates[place])).collect();
        places.sort_unstable();
        places.into_iter().map(|place| self.candidates[place]).collect()
    }

    /// Takes all of these out, or none.
    pub fn take(&mut self, counts: &[(usize, u32)]) -> bool {
        let left = |&(item, count): &(usize, u32)| {
            let place = self.place_of(item)?;
            Some((place, self.candidates[place].left.checked_sub(count)?))
        };
        let Some(left) = counts.iter().map(left).collect::<Option<Vec<_>>>() else { return false };
        left.into_iter().for_each(|(place, left)| self.candidates[place].left = left);
        true
    }
}

/// Each bin is composed from at most this many kinds of item, and then topped up from all.
const WINDOW: usize = 32;

/// The waiting items that one shape takes.
pub struct Window {
    /// The first, and an even sample of the rest.
    pub searched: Vec<Candidate>,
    pub others: Vec<Candidate>,
}

impl Window {
    pub fn new(mut waiting: Vec<Candidate>) -> Self {
        let stride = waiting.len().div_ceil(WINDOW);
        let mut is_left_out = (0..stride).cycle().map(|place| place != 0);
        let others = waiting.extract_if(.., |_| is_left_out.next() == Some(true)).collect();
        Self { searched: waiting, others }
    }
}
