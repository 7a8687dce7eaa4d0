use clap::Parser;

/// The benchmarks that need no lab. `make bench` runs them.
#[derive(Parser)]
#[command(name = "planner-bench", version)]
struct Args {
    #[arg(value_enum)]
    benchmark: muster::bench::Benchmark,
}

fn main() {
    Args::parse().benchmark.run();
}
