//! Pod affinity, anti-affinity and spread, reduced to counting.
//!
//! Each distinct rule becomes a *tally*: a count of certain pods in each domain of a topology key.
//! Every pod knows which tallies count it and which it must consult, so a check costs a few lookups
//! however many pods there are.

mod counts;
mod index;
mod rules;

pub use counts::TopologyCounts;
pub use rules::{Links, Position, TallyId, Topology};
