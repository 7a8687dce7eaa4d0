//! `muster-bench`: measures the release builds on the lab, and prints one table. `docs/performance.md` has the method.

mod args;
mod bursts;
mod busy;
mod chart;
mod cluster_api;
mod crew;
mod crowd;
mod files;
mod footprint;
mod joining;
mod packing;
mod reaction;
mod rig;
mod settling;
mod table;
mod usage;
mod workloads;

use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::Parser;

use args::{Bench, Part};
use table::Table;

fn run_planner(bench: &Bench, part: &str, table: &mut Table) -> Result<()> {
    let program = bench.product.join("planner-bench");
    let output = Command::new(&program).arg(part).output();
    let output = output.with_context(|| format!("cannot run {}: use `make bench`", program.display()))?;
    ensure!(output.status.success(), "planner-bench failed: {}", String::from_utf8_lossy(&output.stderr));
    for line in String::from_utf8(output.stdout)?.lines() {
        let [what, target, figure] = line.split('\t').collect::<Vec<_>>()[..] else { continue };
        table.add_row(what, target, figure);
    }
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    let (bench, mut table) = (Bench::parse(), Table::default());
    for (part, name) in [(Part::Planning, "planning"), (Part::Bill, "bill")] {
        if bench.wants(part) {
            run_planner(&bench, name, &mut table)?;
        }
    }
    if bench.wants(Part::Files) {
        files::measure(&bench, &mut table)?;
    }
    if bench.wants(Part::Bursts) {
        bursts::measure(&bench, &mut table).await?;
    }
    if bench.wants(Part::Reaction) {
        reaction::measure(&bench, &mut table).await?;
    }
    if bench.wants(Part::ClusterApi) {
        cluster_api::measure(&bench, &mut table).await?;
    }
    if bench.wants(Part::Joining) {
        joining::measure(&bench, &mut table).await?;
    }
    // Counting takes a long time and no CPU, so it goes on beside the parts that time nothing.
    let counting = if bench.wants(Part::Requests) { footprint::begin_counting(&bench).await? } else { Vec::new() };
    if bench.wants(Part::Workloads) {
        packing::measure(&bench, &mut table).await?;
    }
    if bench.wants(Part::Settling) {
        settling::measure(&bench, &mut table).await?;
    }
    if bench.wants(Part::Footprint) {
        footprint::measure(&bench, &mut table).await?;
    }
    for count in counting {
        count.end(&mut table).await;
    }
    print!("{table}");
    Ok(())
}
