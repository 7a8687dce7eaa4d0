//! Builds whole packings from single bins, and improves them.

use foldhash::HashMap;

use super::{
    Allowance,
    fill::{Candidate, Load, merged, most_value},
    problem::{Bin, Counts, Item, Shape},
    queue::{Queue, Window},
    shapes::{Takers, drop_pointless, families},
};

/// The effort grows with the problem, so that a handful of pods is planned in no time.
const STEPS_PER_ITEM_AND_KIND: u64 = 4_000;
const STEPS_PER_BIN: u64 = 20;
const MOST_KINDS: u64 = 6;
const MOST_STEPS: u64 = 4_000_000;
/// Among more bins, the steps reach so few that repacking saves about a thousandth of the cost.
const MOST_BINS_TO_REPACK: usize = 800;
/// Of the shapes that differ in neither room nor price, as those of many pools do, only so many are tried for a bin.
const MOST_TWINS: usize = 2;
/// How much more an item is worth than one of the next lower priority, when not all can be packed.
const PRIORITY_FACTOR: f64 = 64.0;

/// Packs `counts[i]` of each `items[i]` as cheaply as it can. Where the allowance does not reach,
/// items of lower priority are left out.
pub fn pack(mut items: Vec<Item>, counts: &[u32], shapes: &[Shape], allowance: &Allowance) -> Vec<Bin> {
    drop_pointless(&mut items, shapes);
    Search::new(&items, counts, shapes, allowance).run()
}

struct Search<'p> {
    items: &'p [Item],
    shapes: &'p [Shape],
    allowance: &'p Allowance,
    demand: Counts,
    /// By item: 0 for the highest priority.
    tiers: Vec<usize>,
    /// By item: its share of the bin that suits it best.
    base_values: Vec<f64>,
    takers: Takers,
    /// How many of the dimensions, from the first, any item has a size in.
    dimensions: usize,
    /// By item: its shapes, with twins together.
    families: Vec<Vec<Vec<usize>>>,
    random: fastrand::Rng,
    steps: u64,
}

#[derive(Clone, Default)]
struct Packing {
    bins: Vec<Bin>,
    left_out: Counts,
}

/// Lower is better. Of two packings that cost the same, the more lopsided is nearer to saving a bin.
#[derive(PartialEq, PartialOrd)]
struct Score {
    left_out_by_tier: Vec<u32>,
    cost: muster_shared::values::Money,
    bins: usize,
    evenness: f64,
}

/// What one construction aims for.
struct Aim<'v> {
    values: &'v [f64],
    /// Added to each price, which favours fewer and larger bins.
    surcharge: f64,
    by_priority: bool,
}

impl<'p> Search<'p> {
    fn new(items: &'p [Item], counts: &[u32], shapes: &'p [Shape], allowance: &'p Allowance) -> Self {
        let mut priorities: Vec<_> = items.iter().map(|item| std::cmp::Reverse(item.priority)).collect();
        priorities.sort_unstable();
        priorities.dedup();
        let share = |item: &Item, shape: &Shape| {
            let parts = item.size.iter().zip(shape.room).map(|(size, room)| *size as f64 / room.max(1) as f64);
            let capped = item.caps.iter().filter(|(token, _)| item.adds.iter().any(|(added, _)| added == token));
            parts.chain(capped.map(|(_, cap)| 1.0 / f64::from(*cap).max(1.0))).fold(1e-6, f64::max) * price(shape)
        };
        let base_value = |item: &Item| item.shapes.iter().map(|&s| share(item, &shapes[s])).fold(1e12, f64::min);
        Self {
            items,
            shapes,
            allowance,
            demand: counts.iter().copied().enumerate().collect(),
            tiers: items.iter().map(|item| priorities.partition_point(|p| p.0 > item.priority)).collect(),
            base_values: items.iter().map(base_value).collect(),
            takers: Takers::new(items, shapes),
            dimensions: items
                .iter()
                .filter_map(|item| item.size.iter().rposition(|size| *size > 0))
                .max()
                .map_or(0, |last| last + 1),
            families: families(items, shapes),
            random: fastrand::Rng::with_seed(0),
            steps: 0,
        }
    }

    fn run(mut self) -> Vec<Bin> {
        let total: u64 = self.demand.iter().map(|(_, count)| u64::from(*count)).sum();
        let budget = (total.saturating_sub(1) * (self.items.len() as u64).min(MOST_KINDS) * STEPS_PER_ITEM_AND_KIND)
            .min(MOST_STEPS);
        let (mut best, values) = self.correct_values(budget / 3);
        if best.bins.len() > MOST_BINS_TO_REPACK {
            return best.bins;
        }
        let mut allowance = self.allowance.clone();
        best.bins.iter().for_each(|bin| allowance.spend(&self.shapes[bin.shape].limits, self.shapes[bin.shape].price));
        while self.steps < budget && !best.bins.is_empty() {
            self.repack_some(&mut best, &mut allowance, &values);
        }
        best.bins
    }

    /// Packs everything again and again, each time valuing an item at what it cost the last time.
    fn correct_values(&mut self, budget: u64) -> (Packing, Vec<f64>) {
        let (demand, mut values) = (self.demand.clone(), self.base_values.clone());
        let dearest = self.shapes.iter().map(price).fold(0.0, f64::max);
        let mut best: Option<(Packing, Vec<f64>)> = None;
        for round in 0.. {
            // Where a limit binds, it may be the money or the number of servers.
            let limited = best.as_ref().is_some_and(|(packing, _)| !packing.left_out.is_empty());
            let surcharge = if limited { dearest * [0.1, 0.0, 100.0][round % 3] } else { 0.0 };
            let aim = Aim { values: &values, surcharge, by_priority: limited };
            let packing = self.construct(&demand, &aim, &mut self.allowance.clone());
            if best.as_ref().is_none_or(|(best, _)| self.score(&packing) < self.score(best)) {
                best = Some((packing.clone(), values.clone()));
            }
            let must_try_priorities = round < 3 && (limited || !packing.left_out.is_empty());
            if self.steps >= budget && !must_try_priorities {
                break;
            }
            values = self.corrected(&values, &packing);
        }
        best.unwrap_or_default()
    }

    fn corrected(&mut self, values: &[f64], packing: &Packing) -> Vec<f64> {
        let mut paid = vec![(0.0, 0.0); values.len()];
        for bin in &packing.bins {
            let markup = (price(&self.shapes[bin.shape]) / worth(&bin.contents, values)).min(2.0);
            for &(item, count) in &bin.contents {
                paid[item] = (paid[item].0 + markup * f64::from(count), paid[item].1 + f64::from(count));
            }
        }
        let markup = |(sum, count): (f64, f64)| if count > 0.0 { sum / count } else { 1.0 };
        let noisy = |(value, paid): (&f64, _)| value * (0.5 + 0.5 * markup(paid)) * (0.99 + 0.02 * self.random.f64());
        values.iter().zip(paid).map(noisy).collect()
    }

    /// Empties a few bins and packs their items afresh. Keeps the result unless it is worse.
    fn repack_some(&mut self, packing: &mut Packing, allowance: &mut Allowance, values: &[f64]) {
        let old = Packing { bins: self.take_some(&mut packing.bins), left_out: std::mem::take(&mut packing.left_out) };
        let demand = merged(old.bins.iter().flat_map(|bin| &bin.contents).chain(&old.left_out).copied());
        let mut trial = allowance.clone();
        old.bins.iter().for_each(|bin| trial.refund(&self.shapes[bin.shape].limits, self.shapes[bin.shape].price));

        let (mut values, noise) = (values.to_vec(), self.random.f64() * 0.5);
        demand.iter().for_each(|&(item, _)| values[item] *= 1.0 + noise * self.random.f64());
        let spent: f64 = old.bins.iter().map(|bin| price(&self.shapes[bin.shape])).sum();
        let surcharge = if self.random.bool() { 0.0 } else { spent * self.random.f64().powi(3) };
        let aim = Aim { values: &values, surcharge, by_priority: !old.left_out.is_empty() && self.random.bool() };
        let new = self.construct(&demand, &aim, &mut trial);

        let kept = if self.score(&new) <= self.score(&old) {
            *allowance = trial;
            new
        } else {
            old
        };
        packing.bins.extend(kept.bins);
        packing.left_out = kept.left_out;
    }

    /// A wasteful bin, and a few that could trade items with it.
    fn take_some(&mut self, bins: &mut Vec<Bin>) -> Vec<Bin> {
        let mut draws: Vec<_> = (0..4).map(|_| self.random.usize(..bins.len())).collect();
        draws.sort_by(|&a, &b| self.fullness(&bins[a]).total_cmp(&self.fullness(&bins[b])));
        let mut taken = vec![bins.swap_remove(draws[0])];
        let wanted = self.random.usize(2..=5);
        for _ in 0..4 * wanted {
            if taken.len() == wanted || bins.is_empty() {
                break;
            }
            let other = self.random.usize(..bins.len());
            let could_move = |from: &Bin, to: &Bin| from.contents.iter().any(|&(item, _)| self.takes(to.shape, item));
            if could_move(&taken[0], &bins[other]) || could_move(&bins[other], &taken[0]) {
                taken.push(bins.swap_remove(other));
            }
        }
        taken
    }

    fn construct(&mut self, demand: &Counts, aim: &Aim, allowance: &mut Allowance) -> Packing {
        let weight =
            |item: usize| if aim.by_priority { PRIORITY_FACTOR.powi(-(self.tiers[item].min(64) as i32)) } else { 1.0 };
        let candidate = |&(item, left): &(usize, u32)| Candidate { item, left, value: aim.values[item] * weight(item) };
        let mut waiting: Vec<_> = demand.iter().map(candidate).collect();
        let tier = |candidate: &Candidate| if aim.by_priority { self.tiers[candidate.item] } else { 0 };
        waiting.sort_by(|a, b| tier(a).cmp(&tier(b)).then(b.value.total_cmp(&a.value)));

        let (mut queue, mut packing) = (Queue::new(waiting), Packing::default());
        self.steps += 20;
        while let Some(first) = queue.first() {
            match self.best_bin(first, &queue, aim, allowance) {
                Some(bin) => self.repeat(&bin, &mut queue, allowance, &mut packing.bins),
                None => {
                    packing.left_out.push((first.item, first.left));
                    queue.take(&[(first.item, first.left)]);
                }
            }
        }
        // A bin that is repeated takes no search, but is still copied and scored.
        self.steps += STEPS_PER_BIN * packing.bins.len() as u64;
        packing
    }

    /// The best value for money among bins that hold the first waiting item, which is the hardest to place.
    fn best_bin(&mut self, first: Candidate, queue: &Queue, aim: &Aim, allowance: &Allowance) -> Option<Bin> {
        let is_permitted = |shape: &&usize| allowance.permits(&self.shapes[**shape].limits, self.shapes[**shape].price);
        let mut best: Option<(f64, usize, Load)> = None;
        // By list of takers. Most shapes share theirs with others.
        let mut windows = HashMap::default();
        let shapes =
            self.families[first.item].iter().flat_map(|twins| twins.iter().filter(is_permitted).take(MOST_TWINS));
        for &shape in shapes {
            let Window { searched, .. } = windows.entry(self.takers.list_of(shape)).or_insert_with(|| {
                let waiting = queue.among(self.takers.of(shape));
                self.steps += waiting.len() as u64;
                Window::new(waiting)
            });
            let (room, cost) = (self.shapes[shape].room, price(&self.shapes[shape]) + aim.surcharge);
            let to_beat = best.as_ref().map_or(f64::MIN, |(ratio, ..)| ratio * (1.0 + 1e-9));
            self.steps += searched.len() as u64;
            if most_value(self.items, &room, searched) / cost <= to_beat {
                continue;
            }
            let mut load = Load::new(self.items, self.dimensions, room, searched.clone());
            load.add(0, 1);
            load.fill();
            self.steps += std::mem::take(&mut load.steps);
            if load.value / cost > to_beat {
                best = Some((load.value / cost, shape, load));
            }
        }
        let (_, shape, mut load) = best?;
        let others = windows.remove(&self.takers.list_of(shape))?.others;
        if !others.is_empty() {
            load.candidates.extend(others);
            load.top_up();
        }
        Some(Bin { shape, contents: load.contents() })
    }

    /// Adds the bin as often as the items and the allowance last.
    fn repeat(&self, bin: &Bin, queue: &mut Queue, allowance: &mut Allowance, bins: &mut Vec<Bin>) {
        let Shape { price, limits, .. } = &self.shapes[bin.shape];
        while allowance.permits(limits, *price) && queue.take(&bin.contents) {
            allowance.spend(limits, *price);
            bins.push(bin.clone());
        }
    }

    fn takes(&self, shape: usize, item: usize) -> bool {
        self.takers.of(shape).binary_search(&item).is_ok()
    }

    fn fullness(&self, bin: &Bin) -> f64 {
        worth(&bin.contents, &self.base_values) / price(&self.shapes[bin.shape])
    }

    fn score(&self, packing: &Packing) -> Score {
        let mut left_out_by_tier = vec![0; self.tiers.iter().max().map_or(0, |lowest| lowest + 1)];
        packing.left_out.iter().for_each(|&(item, count)| left_out_by_tier[self.tiers[item]] += count);
        let lopsidedness = |bin: &Bin| self.fullness(bin).powi(2) * price(&self.shapes[bin.shape]);
        Score {
            left_out_by_tier,
            cost: packing.bins.iter().map(|bin| self.shapes[bin.shape].price).sum(),
            bins: packing.bins.len(),
            evenness: -packing.bins.iter().map(lopsidedness).sum::<f64>(),
        }
    }
}

/// Never zero, since it divides.
fn price(shape: &Shape) -> f64 {
    shape.price.as_f64().max(1e-3)
}

fn worth(contents: &Counts, values: &[f64]) -> f64 {
    contents.iter().map(|&(item, count)| values[item] * f64::from(count)).sum()
}
