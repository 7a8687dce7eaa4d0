//! `muster`: the scaler, and the operator's commands. Data flows one way:
//!
//! ```text
//! cluster (watches) ─┐
//! project (Hetzner) ─┼─▶ snapshot ─▶ planner ─▶ plan ─▶ executor, or table
//! files ─────────────┘               (pure)
//! ```
//!
//! The command line is the interface.

mod commands;
mod connection;
mod files;
mod import;
mod table;

pub use commands::Cli;
use muster_daemon::{cluster, download, executor, user_data};
use muster_model as snapshot;
use muster_planner as planner;
use muster_providers::{hetzner, project};
