//! Bin packing with several dimensions, bins of many shapes and prices, and conflicts between items.
//! It knows nothing of Kubernetes.
//!
//! Each group of items gets a value: an estimate of what one item costs in a good packing. Bins are then
//! chosen greedily by value for money. The search corrects the values from the result and repeats, and
//! then repacks a few bins at a time. Its effort is counted in steps and its randomness has a fixed
//! seed, so the same problem always gets the same answer.

mod allowance;
mod fill;
mod search;

pub use allowance::{Allowance, Limit, LimitId};
use muster_shared::values::Money;

pub const DIMENSIONS: usize = 5;
pub type Size = [i64; DIMENSIONS];
/// Something that is counted in each bin, such as the replicas of one application.
pub type Token = usize;

/// Interchangeable items.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Item {
    pub size: Size,
    pub priority: i32,
    /// The shapes that can take it, ascending. It fits each of them when alone.
    pub shapes: Vec<usize>,
    /// What it adds to its bin.
    pub adds: Vec<(Token, u32)>,
    /// The most that its bin may hold, its own share included.
    pub caps: Vec<(Token, u32)>,
}

/// A kind of bin. Among equals, the earlier one wins.
#[derive(Clone, Debug)]
pub struct Shape {
    pub room: Size,
    pub price: Money,
    pub limits: Vec<LimitId>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Bin {
    pub shape: usize,
    pub contents: Counts,
}

/// How many of which item.
pub type Counts = Vec<(usize, u32)>;

/// Packs `counts[i]` of each `items[i]` as cheaply as it can. Where the allowance does not reach,
/// items of lower priority are left out.
pub fn pack(items: &[Item], counts: &[u32], shapes: &[Shape], allowance: &Allowance) -> Vec<Bin> {
    let items = without_pointless_shapes(items, shapes);
    search::Search::new(&items, counts, shapes, allowance).run()
}

/// Drops each shape for which another takes the same items, is as roomy and costs no more.
/// Mostly these are the same type in a later location.
fn without_pointless_shapes(items: &[Item], shapes: &[Shape]) -> Vec<Item> {
    let mut takes = vec![Vec::new(); shapes.len()];
    for (index, item) in items.iter().enumerate() {
        item.shapes.iter().for_each(|&shape| takes[shape].push(index));
    }
    let mut rivals = std::collections::HashMap::<_, Vec<&Shape>>::new();
    let mut useful = Vec::new();
    for (shape, takes) in shapes.iter().zip(&takes) {
        let earlier = rivals.entry((takes, &shape.limits)).or_default();
        let beats =
            |rival: &&Shape| rival.price <= shape.price && rival.room.iter().zip(shape.room).all(|(a, b)| *a >= b);
        let is_useful = !earlier.iter().any(beats);
        if is_useful {
            earlier.push(shape);
        }
        useful.push(is_useful);
    }
    let narrowed =
        |item: &Item| Item { shapes: item.shapes.iter().copied().filter(|&s| useful[s]).collect(), ..item.clone() };
    items.iter().map(narrowed).collect()
}
