//! `muster pause` and `muster resume`.

use anyhow::{Context, Result, bail, ensure};
use kube::{
    Api, ResourceExt,
    api::{ApiResource, DynamicObject, ListParams, Patch, PatchParams},
};
use muster_shared::{errors::describe, resources::NodePool};
use serde_json::json;

use super::{console, names};
use crate::connection::Connection;

#[derive(clap::Args)]
#[group(skip)]
#[command(group = clap::ArgGroup::new("which").required(true).args(["pools", "all"]))]
pub struct Args {
    /// The pools' names
    #[arg(value_name = "POOL")]
    pools: Vec<String>,
    /// Every pool that there is now
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(args: Args, paused: bool) -> Result<()> {
    // A pool that cannot be read as one must be stoppable too.
    let api = Api::<DynamicObject>::all_with(args.connection.client().await?, &ApiResource::erase::<NodePool>(&()));
    let listed = api.list_metadata(&ListParams::default()).await.context("cannot list the NodePools")?;
    let known: Vec<_> = listed.iter().map(ResourceExt::name_any).collect();
    let chosen = if args.all { &known } else { &args.pools };
    if let Some(unknown) = chosen.iter().find(|name| !known.contains(name)) {
        bail!("nothing was changed, since {}", names::unknown("pool", unknown, &known));
    }
    if chosen.is_empty() {
        return console::print("There is no NodePool.");
    }
    let mut failures = 0;
    // One that fails must not leave the others running.
    for name in chosen {
        match api.patch(name, &PatchParams::default(), &Patch::Merge(json!({"spec": {"paused": paused}}))).await {
            Ok(pool) if paused && pool.data["spec"]["paused"] != true => {
                failures += 1;
                console::warn(&format!(
                    "pool {name} is not paused, since the CRD is of an earlier release: upgrade Muster"
                ));
            }
            Ok(_) if paused => {
                console::print(&format!("Paused {name}: nothing is bought, drained, reset or deleted."))?
            }
            Ok(_) => console::print(&format!("Resumed {name}."))?,
            Err(error) => {
                failures += 1;
                console::warn(&format!("cannot change pool {name}: {}", describe(&error.into())));
            }
        }
    }
    ensure!(failures == 0, "{failures} of {} pools are as they were: see why above, and run this again", chosen.len());
    Ok(())
}
