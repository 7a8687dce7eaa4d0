//! The subcommands. All but `run` are for a person on the machine.

mod drain;
mod join;
mod leave;
mod output;
mod run;
mod status;

use anyhow::Result;

use crate::host::Host;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Join a cluster with the ticket on standard input. `muster invite` prints the whole line
    Join(Box<join::Args>),
    /// Show this machine's stage and last error
    Status(status::Args),
    /// Cordon this node and evict its pods, until `drain --undo`
    Drain(drain::Args),
    /// Drain, leave the cluster, and remove what the agent installed. Local-path volumes are kept
    Leave(leave::Args),
    /// The service that systemd starts
    Run,
}

impl Command {
    pub async fn run(self, host: Host) -> Result<()> {
        match self {
            Self::Join(args) => join::run(host, *args).await,
            Self::Status(args) => status::run(host, args).await,
            Self::Drain(args) => drain::run(host, args).await,
            Self::Leave(args) => leave::run(host, args).await,
            Self::Run => run::run(host).await,
        }
    }
}
