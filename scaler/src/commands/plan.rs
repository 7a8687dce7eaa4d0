use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use muster_model::{ApiServer, Placement, Plan, Snapshot, Source};
use muster_providers::hetzner::{Access, Catalog, Hetzner, State};
use serde::Serialize;

use super::{
    console::{self, Format},
    live::Live,
};
use crate::{connection::Connection, files, flags::SettingsFlags, table};

#[derive(clap::Args)]
pub struct Args {
    /// Kubernetes objects as YAML or JSON, or - for standard input [default: the live cluster]
    #[arg(short = 'f', long = "filename", value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Hetzner's server_types and pricing as JSON [default: ask Hetzner]
    #[arg(long, value_name = "FILE")]
    catalog: Option<PathBuf>,
    /// Plan as if it were this time, such as 2027-01-31T10:00:00Z
    #[arg(long, value_name = "TIME")]
    now: Option<Timestamp>,
    /// How to print the plan
    #[arg(short, long, value_enum, default_value_t = Format::Table, ignore_case = true)]
    output: Format,
    /// With -o json, also say where each waiting pod would go
    #[arg(long)]
    placements: bool,
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    hetzner: Access,
    #[command(flatten)]
    settings: SettingsFlags,
}

#[derive(Serialize)]
struct Printed<'a> {
    #[serde(flatten)]
    plan: &'a Plan,
    #[serde(skip_serializing_if = "Option::is_none")]
    placements: Option<&'a [Placement]>,
}

const NO_PRICES: &str = "there are no prices to plan with: give --catalog, or set HCLOUD_TOKEN";

pub async fn run(args: Args) -> Result<()> {
    let plan = if args.files.is_empty() { plan_live(&args).await? } else { plan_files(&args).await? };
    plan.warnings.iter().for_each(|warning| eprintln!("warning: {}", muster_model::printable(warning)));
    let text = match args.output {
        Format::Table => table::render(&plan),
        Format::Json => serde_json::to_string_pretty(&Printed {
            plan: &plan,
            placements: args.placements.then_some(&plan.placements),
        })?,
    };
    console::print(&text)
}

async fn plan_live(args: &Args) -> Result<Plan> {
    let mut live = Live::open(&args.connection, &args.hetzner, &args.settings).await?;
    if let Some(cause) = live.staleness() {
        bail!("there is no plan while {cause}");
    }
    if args.catalog.is_some() || live.state.project.is_none() {
        live.state.catalog = catalog(args).await?;
    }
    Ok(muster_daemon::plan(&live.snapshot(args.now.unwrap_or_else(Timestamp::now)), 0))
}

async fn plan_files(args: &Args) -> Result<Plan> {
    let now = args.now.unwrap_or_else(Timestamp::now);
    let (cluster, warning) = files::read_cluster(&args.files, now)?;
    let hetzner = State { defaults: args.settings.hetzner_defaults(), catalog: catalog(args).await?, project: None };
    let (settings, api_server) = (args.settings.settings(), ApiServer::default());
    let snapshot = Snapshot::new(&settings, &cluster, &api_server, Source::Files, now, |it| hetzner.describe(it));
    let mut plan = muster_daemon::plan(&snapshot, 0);
    plan.warnings.extend(warning);
    Ok(plan)
}

async fn catalog(args: &Args) -> Result<Catalog> {
    match &args.catalog {
        Some(path) => files::read_catalog(path),
        None => Ok(args.hetzner.connect()?.context(NO_PRICES)?.catalog().await?),
    }
}
