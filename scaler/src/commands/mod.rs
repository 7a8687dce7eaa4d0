mod adopt;
mod autoscalers;
mod console;
mod cost;
mod doctor;
mod history;
mod import;
mod input;
mod invite;
mod kubeconfig;
mod leader;
mod live;
mod manifests;
mod names;
mod pause;
mod plan;
mod run;
mod running_scaler;
mod savings;
mod status;
mod teardown;
mod tickets;
mod verify;
mod why;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

/// Node pools for k3s on Hetzner Cloud, and for Cluster API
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
    /// Show pools, machines, costs and waiting pods
    Status(status::Args),
    /// Say why a pod waits, a node stays or goes, or a pool does not buy, and what would change that
    Why(why::Args),
    /// Show what the workers cost, and what the same pods would cost under Muster
    Savings(savings::Args),
    /// List the servers that were bought, replaced, repaired or returned
    History(history::Args),
    /// Add up what the servers have cost, and project the month
    Cost(cost::Args),
    /// Stop buying, draining, resetting and deleting in pools
    Pause(pause::Args),
    /// Let paused pools go on
    Resume(pause::Args),
    /// Check the cluster, the providers and the pools, before any money is spent
    Doctor(doctor::Args),
    /// Buy one server, check from a pod on it that it works, and return it
    Verify(verify::Args),
    /// Print NodePools and NodeProfiles for another tool's configuration
    Import(import::Args),
    /// Take Cluster Autoscaler's servers into pools, without restarting them
    Adopt(adopt::Args),
    /// List this cluster's servers and delete them, even if the cluster is gone
    Teardown(teardown::Args),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    /// Print a line that joins a machine you own to a pool
    Invite(Box<invite::Args>),
    /// List or revoke the tickets with which machines join
    Tickets(tickets::Args),
    /// Prepare a cluster for a scaler that runs elsewhere, and print that scaler's kubeconfig
    Kubeconfig(kubeconfig::Args),
    /// Print the CRDs, RBAC and admission policies of this version, for kubectl apply
    Manifests,
}

impl Cli {
    pub async fn run(self) -> Result<()> {
        match self.command {
            Command::Run(args) => run::run(args).await,
            Command::Plan(args) => plan::run(args).await,
            Command::Status(args) => status::run(args).await,
            Command::Why(args) => why::run(args).await,
            Command::Savings(args) => savings::run(args).await,
            Command::History(args) => history::run(args).await,
            Command::Cost(args) => cost::run(args).await,
            Command::Pause(args) => pause::run(args, true).await,
            Command::Resume(args) => pause::run(args, false).await,
            Command::Doctor(args) => doctor::run(args).await,
            Command::Verify(args) => verify::run(args).await,
            Command::Import(args) => import::run(args).await,
            Command::Adopt(args) => adopt::run(args).await,
            Command::Teardown(args) => teardown::run(args).await,
            Command::Completions { shell } => {
                // The generator panics if it cannot write, as into a closed pipe.
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Self::command(), "muster", &mut script);
                console::print(&String::from_utf8_lossy(&script))
            }
            Command::Invite(args) => invite::run(*args).await,
            Command::Kubeconfig(args) => kubeconfig::run(args).await,
            Command::Manifests => manifests::run(),
            Command::Tickets(args) => tickets::run(args).await,
        }
    }
}
