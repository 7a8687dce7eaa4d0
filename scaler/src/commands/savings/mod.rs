//! `muster savings`. It only reads, and needs nothing installed.

mod report;
mod view;

use anyhow::{Context, Result};

use kube::{ResourceExt, api::ListParams};
use muster_daemon::{
    Clock,
    cluster::{Watches, loose_machines},
    savings::{Estimate, Watched, estimate},
};
use muster_model::Cluster;
use muster_providers::hetzner::{Filter, Hetzner, State};

use self::report::{OverTime, Report};
use super::{
    console::{self, Format},
    input::InputFlags,
    live::read_once,
    running_scaler::RunningScaler,
};
use crate::import;

#[derive(clap::Args)]
pub struct Args {
    /// How to print it
    #[arg(short, long, value_enum, default_value_t = Format::Table, ignore_case = true)]
    output: Format,
    /// Print only the NodePools that it assumes for workers which have none
    #[arg(long, conflicts_with = "output")]
    pools: bool,
    #[command(flatten)]
    input: InputFlags,
}

pub async fn run(args: Args) -> Result<()> {
    let (estimate, watched) =
        if args.input.files.is_empty() { of_cluster(&args.input).await? } else { (of_files(&args.input).await?, None) };
    if args.pools {
        let pools =
            estimate.assumed_pools.iter().map(|pool| import::document("NodePool", &pool.name_any(), &pool.spec));
        return console::print(&pools.collect::<Result<String>>()?);
    }
    estimate.warnings.iter().for_each(|warning| console::warn(warning));
    console::show(args.output, &Report { estimate, watched: watched.as_ref().map(OverTime::of) }, view::render)
}

async fn of_files(input: &InputFlags) -> Result<Estimate> {
    let mut files = input.read_files().await?;
    // It assumes pools at Hetzner, whether or not the files have any.
    if files.hetzner.catalog.server_types.is_empty() {
        files.hetzner.catalog = input.read_catalog().await?;
    }
    let waiting = files.cluster.pods.values().filter(|pod| pod.node().is_none()).count();
    if waiting > 0 {
        let pods = muster_model::counted(waiting, "pod");
        files.warnings.push(format!("this leaves out {pods} without a node: `muster plan` shows what new pods cost"));
    }
    let mut estimate = estimate(files.cluster, &files.settings, &files.hetzner, &[], input.now());
    estimate.warnings.extend(files.warnings);
    Ok(estimate)
}

async fn of_cluster(input: &InputFlags) -> Result<(Estimate, Option<Watched>)> {
    let client = input.connection.client().await?;
    let hetzner = input.hetzner.connect()?;
    let mut watches = match loose_machines(&client).list_metadata(&ListParams::default().limit(1)).await {
        Err(kube::Error::Api(status)) if status.code == 404 => Watches::without_own_kinds(&client, Clock::SYSTEM),
        _ => Watches::start(&client, Clock::SYSTEM),
    };
    let mut cluster = Cluster::default();
    read_once(&mut watches, &mut cluster).await?;
    let scaler = RunningScaler::read(&client).await;
    let reported = scaler.hetzner.unwrap_or_default();
    let has_other_prices = input.catalog.is_some() || hetzner.is_some() || reported.catalog.server_types.is_empty();
    let catalog = if has_other_prices { input.read_catalog().await? } else { reported.catalog };
    let servers = match &hetzner {
        Some(hetzner) => hetzner.servers(Filter::All).await.context("cannot list the servers")?,
        None => Vec::new(),
    };
    let settings = input.settings.settings_over(scaler.settings.unwrap_or_default());
    let state = State { defaults: input.settings.defaults_over(reported.defaults), catalog, project: None };
    Ok((estimate(cluster, &settings, &state, &servers, input.now()), scaler.watched))
}
