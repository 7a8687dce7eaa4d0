//! `muster-lab`. Under the name of a system command, it is the stand-in for that command.

mod conformance;
mod demo;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::Parser;
use muster_lab::host::commands::{self, STAND_INS};
use muster_lab::installer::{Cni, Installer, Like};
use muster_lab::{CloudController, Lab};
use tokio::signal::unix::{SignalKind, signal};

/// A real Kubernetes control plane with Muster on it, and stand-ins for Hetzner and k3s.
#[derive(Parser)]
#[command(version)]
enum Command {
    /// Runs a lab until Ctrl-C, and prints the environment with which kubectl and muster reach it.
    Up(Up),
    /// Shows a Deployment growing and shrinking, with the servers bought and returned for it.
    Demo,
    /// Runs this binary of Hetzner's own cloud controller against the simulator and Muster's nodes.
    Conformance { binary: PathBuf },
    /// Runs the scaler under a random mix of faults, and then checks that no harm was done.
    Chaos {
        /// Chooses the faults and their order.
        #[arg(long)]
        seed: u64,
        /// About how long the faults go on.
        #[arg(long, default_value_t = 120)]
        seconds: u64,
    },
    /// The stand-in for k3s, which lab machines start.
    #[command(hide = true)]
    K3s { release: String, arguments: Vec<String> },
}

#[derive(clap::Args)]
struct Up {
    /// Builds the cluster as this installer leaves it by default.
    #[arg(long, value_enum, value_name = "INSTALLER")]
    like: Option<Installer>,
    /// Gives pods and Services IPv6 too.
    #[arg(long, requires = "like")]
    dual_stack: bool,
    /// What carries pods' traffic.
    #[arg(long, value_enum, default_value_t, requires = "like")]
    cni: Cni,
    /// Whether the cluster's own nodes have their private address as node-ip [default: false for k3s, else true]
    #[arg(long, requires = "like", value_name = "BOOL")]
    private_node_ip: Option<bool>,
    /// The cloud controller that the lab plays.
    #[arg(long, value_enum, default_value_t, conflicts_with = "like")]
    cloud_controller: CloudController,
    /// Leaves it to you to start `muster run`.
    #[arg(long)]
    no_scaler: bool,
    /// Installs nothing of Muster, and runs the scaler once you have installed the chart.
    #[arg(long, conflicts_with = "no_scaler")]
    bare: bool,
}

fn main() -> Result<ExitCode> {
    let mut words: Vec<String> = std::env::args().collect();
    if let Some(name) = STAND_INS.iter().find(|name| words[0].rsplit('/').next() == Some(name)) {
        words[0] = (*name).to_owned();
        let output = commands::call(&words)?;
        print!("{}", output.stdout);
        eprint!("{}", output.stderr);
        return Ok(ExitCode::from(output.code as u8));
    }
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(run(Command::parse()))
}

async fn run(command: Command) -> Result<ExitCode> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let work = async {
        match command {
            Command::Up(flags) => up(flags).await,
            Command::Conformance { binary } => conformance::run(&binary).await,
            Command::Demo => demo::run().await,
            Command::Chaos { seed, seconds } => muster_lab::chaos::run(seed, Duration::from_secs(seconds)).await,
            Command::K3s { release, arguments } => muster_lab::k3s::main(&release, &arguments).await,
        }
    };
    // A signal drops the work, and with it the lab and all its processes.
    tokio::select! {
        done = work => done.map(|()| ExitCode::SUCCESS),
        _ = interrupt.recv() => Ok(ExitCode::from(130)),
        _ = terminate.recv() => Ok(ExitCode::from(143)),
    }
}

async fn up(Up { like, dual_stack, cni, private_node_ip, cloud_controller, no_scaler, bare }: Up) -> Result<()> {
    let options = match like.map(Like::new) {
        Some(usual) => {
            let private_node_ip = private_node_ip.unwrap_or(usual.private_node_ip);
            Lab::options().like(Like { dual_stack, cni, private_node_ip, ..usual })
        }
        None => Lab::options().cloud_controller(cloud_controller).lifelike(),
    };
    let options = if bare { options.bare() } else { options };
    let lab = if no_scaler { options.without_scaler() } else { options }.try_start().await?;
    print!("{}", lab.exports());
    eprintln!("\nThe lab is up. Paste the lines above into another shell. Ctrl-C ends it.");
    eprintln!("Logs are in {}.", lab.folder().display());
    if bare {
        match lab.follow_installed_scaler().await {}
    }
    std::future::pending().await
}
