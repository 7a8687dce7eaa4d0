//! `muster-vm-test`: the released agent on a real kernel, with systemd, cloud-init, containerd, a kubelet and flannel.
//!
//! `make vm-test` prepares the disks and runs it. The control plane is the lab's. With `MUSTER_TEST_K3S`, that binary
//! is the server and every guest's k3s.

mod bought;
mod control_plane;
mod deployed;
mod guest;
mod internet;
mod network;
mod owned;
mod registry;
mod verify;
mod world;

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::{Parser, ValueEnum};
use muster_lab::binaries::Binaries;

use crate::control_plane::ControlPlane;
use crate::world::World;

#[derive(Parser)]
struct Args {
    /// The folder with the guests' kernel and disks.
    images: PathBuf,
    /// The folder with the static agent and the scaler's image, both for amd64.
    dist: PathBuf,
    /// The parts to run. The owned machine always joins.
    #[arg(long, value_delimiter = ',', default_value = "verify,wrong-interface,bought,owned")]
    only: Vec<Part>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    /// The scaler's pod, and a private-only server's life.
    Bought,
    /// `muster verify` passes.
    Verify,
    /// `muster verify` fails.
    WrongInterface,
    /// The rest of the owned machine's life.
    Owned,
}

fn main() -> Result<()> {
    let args = Args::parse();
    // While there is still a network to fetch them from.
    Binaries::find()?;
    let helm = muster_lab::binaries::helm()?;
    network::isolate()?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let world = World::start(&args.images.canonicalize()?, &args.dist).await?;
        run(&world, &args.only, &helm).await?;
        world.passed("the VM test");
        Ok(())
    })
}

/// Two machines are busy at a time, since each takes a core.
async fn run(world: &World, parts: &[Part], helm: &Path) -> Result<()> {
    let _control_plane = ControlPlane::start(world).await?;
    let owned = owned::join(world).await;
    tokio::join!(
        when(parts.contains(&Part::Verify), verify::passes(world)),
        when(parts.contains(&Part::WrongInterface), verify::names_flannel_on_the_wrong_interface(world)),
    );

    let mut bought = None;
    if parts.contains(&Part::Bought) {
        let guest = bought.insert(bought::order(world).await);
        deployed::take_over(world, &owned, helm).await?;
        tokio::join!(bought::join(world, guest), deployed::orders_and_returns_a_server(world));
        bought::reach_a_pod_on(world, guest, &owned).await;
        deployed::hand_back(world).await?;
    }
    let bought_life = async {
        if let Some(bought) = bought {
            bought::live(world, bought).await;
        }
    };
    tokio::join!(bought_life, when(parts.contains(&Part::Owned), owned::live(world, owned)));
    Ok(())
}

async fn when(is_wanted: bool, part: impl Future<Output = ()>) {
    if is_wanted {
        part.await;
    }
}
