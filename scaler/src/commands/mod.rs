mod download;
mod plan;
mod run;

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
}

impl Cli {
    pub async fn run(self) -> Result<()> {
        match self.command {
            Command::Run(args) => run::run(args).await,
            Command::Plan(args) => plan::run(args).await,
        }
    }
}
