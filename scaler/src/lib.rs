//! `muster`: the scaler, and the operator's commands. Data flows one way:
//!
//! ```text
//! cluster (watches) ─┐
//! project (Hetzner) ─┼─▶ snapshot ─▶ planner ─▶ plan ─▶ executor, or table
//! files ─────────────┘               (pure)
//! ```
//!
//! The command line is the interface. This library exists so that the binary and its benchmarks share code.

#[cfg(feature = "bench")]
#[doc(hidden)]
pub mod bench;
#[cfg(any(test, feature = "bench"))]
#[cfg_attr(not(test), allow(dead_code, reason = "the benchmarks use only part of it"))]
#[allow(clippy::unwrap_used, reason = "a fixture fails by panicking")]
mod case;
mod cluster;
mod commands;
mod executor;
mod files;
mod hetzner;
mod http;
mod import;
mod metrics;
mod planner;
mod project;
mod scaler;
#[cfg(test)]
mod simulation;
mod snapshot;
mod table;
mod user_data;

pub use commands::Cli;
