//! `muster-vm-test`: the released agent on a real kernel, with systemd, cloud-init, logind, containerd and a kubelet.
//!
//! `make vm-test` prepares the disks and runs it. The control plane and the scaler are the lab's.

mod bought;
mod guest;
mod network;
mod owned;
mod world;

use std::path::PathBuf;

use anyhow::Result;
use clap::Parser;
use muster_lab::binaries::Binaries;

#[derive(Parser)]
struct Args {
    /// The folder with the guests' kernel and disks.
    images: PathBuf,
    /// The static agent for amd64.
    agent: PathBuf,
}

fn main() -> Result<()> {
    let args = Args::parse();
    // While there is still a network to fetch them from.
    Binaries::find()?;
    network::isolate()?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let world = world::World::start(&args.images.canonicalize()?, &args.agent).await?;
        tokio::join!(bought::live(&world), owned::live(&world));
        world.passed("the VM test");
        Ok(())
    })
}
