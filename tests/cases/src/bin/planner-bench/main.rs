//! The benchmarks that need the planner alone. `docs/performance.md` describes their inputs.
//!
//! Each prints rows for `muster-bench`: what, the target and the figure, with tabs between them.

mod bounds;
mod crowd;
mod day;
mod pods;
mod traffic;

use clap::Parser;

/// The benchmarks that need no lab. `make bench` runs them.
#[derive(Parser)]
#[command(name = "planner-bench", version)]
enum Benchmark {
    /// How long one plan for a large cluster takes
    Planning,
    /// What a replayed day costs
    Bill,
    /// The milliseconds and MiB that a plan for so many nodes takes
    Crowd { nodes: usize },
}

fn main() {
    match Benchmark::parse() {
        Benchmark::Planning => crowd::measure(),
        Benchmark::Crowd { nodes } => crowd::measure_alone(nodes),
        Benchmark::Bill => day::measure(),
    }
}
