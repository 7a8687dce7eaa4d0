//! What is measured, and on which autoscalers.

use std::path::PathBuf;

use clap::{Parser, ValueEnum};

#[derive(Parser)]
pub struct Bench {
    /// The folder with release builds of muster, muster-agent and planner-bench.
    pub product: PathBuf,
    /// A Cluster Autoscaler binary with the providers of the chosen parts, to be measured beside Muster.
    #[arg(long, value_name = "FILE")]
    cluster_autoscaler: Option<PathBuf>,
    /// Workloads in place of the seeded ones: each a JSON List of one NodePool, DaemonSets and Deployments.
    #[arg(long, value_name = "FILE", num_args = 1..)]
    pub workloads: Vec<PathBuf>,
    /// Draws the workloads.
    #[arg(long, default_value_t = 1)]
    pub seed: u64,
    /// How often each cost and each burst is measured. The median counts.
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    pub runs: u32,
    /// Draws what the workloads cost into this SVG file.
    #[arg(long, value_name = "FILE")]
    pub chart: Option<PathBuf>,
    /// Runs Muster with steering turned off.
    #[arg(long)]
    pub without_steering: bool,
    /// Runs only these parts.
    #[arg(long, value_enum, value_delimiter = ',')]
    only: Vec<Part>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Part {
    Planning,
    Bill,
    Files,
    Reaction,
    Bursts,
    ClusterApi,
    Joining,
    Workloads,
    Settling,
    Footprint,
    Requests,
}

impl Bench {
    pub fn contenders(&self) -> Vec<Contender> {
        let rival = self.cluster_autoscaler.clone().map(Contender::ClusterAutoscaler);
        [Contender::Muster].into_iter().chain(rival).collect()
    }

    pub fn wants(&self, part: Part) -> bool {
        self.only.is_empty() || self.only.contains(&part)
    }
}

#[derive(Clone)]
pub enum Contender {
    Muster,
    ClusterAutoscaler(PathBuf),
}
