//! Fills one bin with as much value as a short search finds.

use super::problem::{Counts, DIMENSIONS, Item, Size, Token};

/// The greedy part decides the mix. The last few items decide how tight the fit is, so they are searched.
const SEARCHED_ITEMS: u32 = 3;
const SEARCH_STEPS: u32 = 120;

/// An item that may go in.
#[derive(Clone, Copy)]
pub struct Candidate {
    pub item: usize,
    pub value: f64,
    pub left: u32,
}

/// A bin while it is being filled. Additions are undone in reverse order.
pub struct Load<'p> {
    items: &'p [Item],
    /// How many of the dimensions, from the first, any item has a size in.
    dimensions: usize,
    free: Size,
    /// Index of the candidate, and how many.
    added: Vec<(usize, u32)>,
    totals: Vec<(Token, u32)>,
    caps: Vec<(Token, u32)>,
    pub candidates: Vec<Candidate>,
    pub value: f64,
    pub steps: u64,
}

impl<'p> Load<'p> {
    pub fn new(items: &'p [Item], dimensions: usize, room: Size, candidates: Vec<Candidate>) -> Self {
        Self {
            items,
            dimensions,
            free: room,
            added: Vec::new(),
            totals: Vec::new(),
            caps: Vec::new(),
            candidates,
            value: 0.0,
            steps: 0,
        }
    }

    /// How many more of this candidate fit.
    fn room_for(&mut self, candidate: usize) -> u32 {
        self.steps += 1;
        let Candidate { item, left, .. } = self.candidates[candidate];
        let item = &self.items[item];
        // A bin's first item is added unchecked, so what this one does not need may be overdrawn.
        let sizes = || item.size[..self.dimensions].iter().zip(&self.free).filter(|(size, _)| **size > 0);
        // Most do not fit at all, which takes no division to find.
        if left == 0 || sizes().any(|(size, free)| size > free) {
            return 0;
        }
        let mut most = i64::from(left);
        for (&size, &free) in sizes() {
            if size * most > free {
                most = free / size;
            }
        }
        if !(item.caps.is_empty() && item.adds.is_empty()) {
            let sum = |counts: &[(Token, u32)], token| {
                counts.iter().filter(|(t, _)| *t == token).map(|(_, n)| i64::from(*n)).sum::<i64>()
            };
            // The bin's own caps hold so far, and go on holding unless the item adds to them.
            let touched = self.caps.iter().filter(|(token, _)| item.adds.iter().any(|(added, _)| added == token));
            for &(token, cap) in item.caps.iter().chain(touched) {
                let (slack, each) = (i64::from(cap) - sum(&self.totals, token), sum(&item.adds, token));
                most = if slack < 0 { 0 } else { most.min(slack.checked_div(each).unwrap_or(most)) };
            }
        }
        most.try_into().unwrap_or(0)
    }

    pub fn add(&mut self, candidate: usize, count: u32) {
        let item = self.shift(candidate, i64::from(count));
        self.totals.extend(item.adds.iter().map(|&(token, each)| (token, each * count)));
        self.caps.extend(&item.caps);
        self.added.push((candidate, count));
    }

    fn undo(&mut self) -> Option<(usize, u32)> {
        let (candidate, count) = self.added.pop()?;
        let item = self.shift(candidate, -i64::from(count));
        self.totals.truncate(self.totals.len() - item.adds.len());
        self.caps.truncate(self.caps.len() - item.caps.len());
        Some((candidate, count))
    }

    fn shift(&mut self, candidate: usize, count: i64) -> &'p Item {
        let candidate = &mut self.candidates[candidate];
        let item = &self.items[candidate.item];
        candidate.left = (i64::from(candidate.left) - count).try_into().unwrap_or(0);
        self.value += candidate.value * count as f64;
        for dimension in 0..self.dimensions {
            self.free[dimension] -= item.size[dimension] * count;
        }
        item
    }

    /// Fills the bin, and keeps what is in it already.
    pub fn fill(&mut self) {
        let fixed = self.added.len();
        self.fill_greedily();
        let (mut best_value, mut best_tail, mut freed) = (self.value, Vec::new(), 0);
        while freed < SEARCHED_ITEMS && self.added.len() > fixed {
            let Some(last) = self.undo() else { break };
            freed += last.1;
            best_tail.insert(0, last);
        }
        let (depth, deadline) = (self.added.len(), self.steps + u64::from(SEARCH_STEPS));
        self.search(0, deadline, &mut |load| {
            if load.value > best_value * (1.0 + 1e-9) {
                (best_value, best_tail) = (load.value, load.added[depth..].to_vec());
            }
        });
        best_tail.into_iter().for_each(|(candidate, count)| self.add(candidate, count));
        self.top_up();
    }

    /// Weighing each size against what is still free steers the mix towards the dimension with room to spare.
    fn fill_greedily(&mut self) {
        let mut open: Vec<usize> = (0..self.candidates.len()).collect();
        let mut scarcity = [0.0; DIMENSIONS];
        loop {
            for (scarcity, free) in scarcity.iter_mut().zip(&self.free[..self.dimensions]) {
                *scarcity = 1.0 / (*free).max(1) as f64;
            }
            // The best has the most value for its weight. Both are squared, and compared without dividing.
            let mut best = None;
            open.retain(|&candidate| {
                let fits = self.room_for(candidate);
                if fits > 0 {
                    let Candidate { item, value, .. } = self.candidates[candidate];
                    let mut weight = 1e-12;
                    for (size, scarcity) in self.items[item].size[..self.dimensions].iter().zip(&scarcity) {
                        let share = *size as f64 * scarcity;
                        weight += share * share;
                    }
                    if best.is_none_or(|(_, _, (best_value, best_weight))| {
                        value * value * best_weight > best_value * weight
                    }) {
                        best = Some((candidate, fits, (value * value, weight)));
                    }
                }
                fits > 0
            });
            let Some((candidate, fits, _)) = best else { return };
            self.add(candidate, (fits / 3).max(1));
        }
    }

    fn search(&mut self, from: usize, deadline: u64, found: &mut impl FnMut(&Self)) {
        found(self);
        for candidate in from..self.candidates.len() {
            let fits = if self.steps < deadline { self.room_for(candidate) } else { return };
            for count in (fits.saturating_sub(2).max(1)..=fits).rev() {
                self.add(candidate, count);
                self.search(candidate + 1, deadline, found);
                self.undo();
            }
        }
    }

    /// Adds whatever still fits, in the candidates' order.
    pub fn top_up(&mut self) {
        for candidate in 0..self.candidates.len() {
            let fits = self.room_for(candidate);
            if fits > 0 {
                self.add(candidate, fits);
            }
        }
    }

    pub fn contents(&self) -> Counts {
        merged(self.added.iter().map(|&(candidate, count)| (self.candidates[candidate].item, count)))
    }
}

/// No load of these candidates is worth more. Its shares of the first two dimensions add up to 2 at most.
pub fn most_value(items: &[Item], room: &Size, candidates: &[Candidate]) -> f64 {
    let [first, second] = [room[0], room[1]].map(|room| 1.0 / room.max(1) as f64);
    let density = |candidate: &Candidate| {
        let size = &items[candidate.item].size;
        candidate.value / (size[0] as f64 * first + size[1] as f64 * second)
    };
    2.0 * candidates.iter().map(density).fold(0.0, f64::max)
}

/// Each item once, in order.
pub fn merged(counts: impl Iterator<Item = (usize, u32)>) -> Counts {
    let mut counts: Counts = counts.collect();
    counts.sort_unstable();
    counts.dedup_by(|next, kept| {
        let same = next.0 == kept.0;
        kept.1 += if same { next.1 } else { 0 };
        same
    });
    counts
}
