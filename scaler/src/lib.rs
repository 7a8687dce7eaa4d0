//! `muster`: the scaler, and the operator's commands. Data flows one way:
//!
//! ```text
//! cluster (watches) ─┐
//! project (Hetzner) ─┼─▶ snapshot ─▶ planner ─▶ plan ─▶ executor, or table
//! files ─────────────┘               (pure)
//! ```
//!
//! The command line is the interface.

mod cluster;
mod commands;
mod download;
mod executor;
mod files;
mod hetzner;
mod http;
mod import;
mod metrics;
mod project;
mod scaler;
#[cfg(test)]
mod simulation;
mod table;
mod user_data;

pub use commands::Cli;
use muster_planner::{self as planner, snapshot};
