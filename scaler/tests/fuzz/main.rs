//! Seeded mutations of good inputs, for the parsers that are Muster's own. `MUSTER_FUZZ_SEEDS=17..18` chooses the seeds.
#![cfg(test)]

mod files;
mod mutation;
mod values;

use std::ops::Range;

fn seeds() -> Range<u64> {
    let text = std::env::var("MUSTER_FUZZ_SEEDS").unwrap_or("0..60".into());
    let (from, to) = text.split_once("..").expect("write the seeds as 17..18");
    from.parse().unwrap()..to.parse().unwrap()
}
