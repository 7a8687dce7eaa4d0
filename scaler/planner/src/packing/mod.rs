//! Bin packing with several dimensions, bins of many shapes and prices, and conflicts between items.
//! It knows nothing of Kubernetes.
//!
//! Each group of items gets a value: an estimate of what one item costs in a good packing. Bins are then
//! chosen greedily by value for money. The search corrects the values from the result and repeats, and
//! then repacks a few bins at a time. Its effort is counted in steps and its randomness has a fixed
//! seed, so the same problem always gets the same answer.

mod allowance;
mod fill;
mod queue;
mod search;
mod shapes;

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
pub fn pack(mut items: Vec<Item>, counts: &[u32], shapes: &[Shape], allowance: &Allowance) -> Vec<Bin> {
    shapes::drop_pointless(&mut items, shapes);
    search::Search::new(&items, counts, shapes, allowance).run()
}
