//! `muster-vm-test`: the released agent on a real kernel, with systemd, cloud-init, logind, containerd and a kubelet.
//!
//! `make vm-test` prepares the disks and runs it. The control plane is the lab's.

mod bought;
mod deployed;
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
    /// The folder with the static agent and the scaler's image, both for amd64.
    dist: PathBuf,
}

fn main() -> Result<()> {
    let args = Args::parse();
    // While there is still a network to fetch them from.
    Binaries::find()?;
    let helm = muster_lab::binaries::helm()?;
    network::isolate()?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let world = world::World::start(&args.images.canonicalize()?, &args.dist).await?;
        let bought = bought::order(&world).await;
        let owned = owned::join(&world).await;
        let scaler = deployed::Scaler::take_over(&world, &owned, &helm).await?;
        tokio::join!(bought::join(&world, &bought), scaler.orders_and_returns_a_server(&world));
        scaler.hand_back(&world).await?;
        tokio::join!(bought::live(&world, bought), owned::live(&world, owned));
        world.passed("the VM test");
        Ok(())
    })
}
