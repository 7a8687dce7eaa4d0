//! Joins its machine to k3s, reports on its Machine, and drains it before it goes.
//!
//! ```text
//! join ──saves settings and ticket──▶ run ──▶ joining ──▶ controller
//!                                      ├────▶ shutdown (interrupts either)
//!                                      └────▶ gateway
//! ```
//!
//! Every step can be repeated, and what must not be is noted in the `state`, so the agent can be killed anywhere.

mod agent;
mod cluster;
mod commands;
mod controller;
mod draining;
mod drop_in;
mod error;
mod gateway;
mod host;
mod identity;
mod joining;
mod k3s;
mod managed_files;
mod profile_commands;
mod registration;
mod report;
mod settings;
mod shutdown;
mod state;
#[cfg(test)]
mod upgrade_tests;
mod yaml;

use std::{path::PathBuf, process::ExitCode};

use clap::Parser;
use muster_shared::errors::describe;
use tracing_subscriber::{filter::Targets, prelude::*};

#[derive(Parser)]
#[command(version, about)]
struct Cli {
    /// Treat this folder as the machine's root
    #[arg(long, env = "MUSTER_ROOT", global = true, hide = true, value_parser = any_path)]
    root: Option<PathBuf>,
    #[command(subcommand)]
    command: commands::Command,
}

/// Unlike clap's own parser, takes the empty path that scripts pass for the real root.
fn any_path(text: &str) -> Result<PathBuf, std::convert::Infallible> {
    Ok(text.into())
}

/// The system's journal adds the time. Libraries are left out: their errors come back to the agent, and kube warns
/// of the one unverified request, for the CA that the ticket then vouches for.
fn start_log() {
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_ansi(false).with_target(false);
    let own = Targets::new().with_target(env!("CARGO_CRATE_NAME"), tracing::Level::INFO);
    tracing_subscriber::registry().with(lines.without_time()).with(own).init();
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let cli = Cli::parse();
    muster_shared::install_crypto();
    host::resolver::use_built_in_lookups();
    start_log();
    match cli.command.run(host::Host::new(cli.root.unwrap_or_default())).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("muster-agent: {}", describe(&error));
            ExitCode::FAILURE
        }
    }
}
