mod download;
mod invite;
mod kubeconfig;
mod plan;
mod run;
mod tickets;

use anyhow::Result;
use clap::{Parser, Subcommand};
pub use download::AgentDownload;

/// Node pools for k3s on Hetzner Cloud
#[derive(Parser)]
#[command(name = "muster", version)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the scaler
    Run(run::Args),
    /// Print what the scaler would do, and change nothing
    Plan(plan::Args),
    /// Print a line that joins a machine you own to a pool
    Invite(Box<invite::Args>),
    /// List or revoke the tickets with which machines join
    Tickets(tickets::Args),
    /// Prepare a cluster for a scaler that runs elsewhere, and print that scaler's kubeconfig
    Kubeconfig(kubeconfig::Args),
}

impl Cli {
    pub async fn run(self) -> Result<()> {
        match self.command {
            Command::Run(args) => run::run(args).await,
            Command::Plan(args) => plan::run(args).await,
            Command::Invite(args) => invite::run(*args).await,
            Command::Kubeconfig(args) => kubeconfig::run(args).await,
            Command::Tickets(args) => tickets::run(args).await,
        }
    }
}
