use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use serde::Serialize;

use super::{
    console::{self, Format},
    live::Live,
};
use crate::{
    connection::Connection,
    files,
    hetzner::{Access, Hetzner},
    planner::{self, Placement, Plan},
    snapshot::{Settings, Snapshot},
    table,
};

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
    settings: Settings,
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
    let mut snapshot = Snapshot { settings: args.settings.clone(), ..Snapshot::default() };
    let now = || args.now.unwrap_or_else(Timestamp::now);
    if args.files.is_empty() {
        let live = Live::open(&args.connection, &args.hetzner, &args.settings).await?;
        if let Some(cause) = live.staleness() {
            bail!("there is no plan while {cause}");
        }
        snapshot = live.snapshot;
    } else {
        snapshot.cluster = files::read_cluster(&args.files, now())?;
    }
    if let Some(path) = &args.catalog {
        snapshot.cloud.catalog = files::read_catalog(path)?;
    } else if snapshot.cloud.project.is_none() {
        snapshot.cloud.catalog = args.hetzner.connect()?.context(NO_PRICES)?.catalog().await?;
    }
    let plan = planner::plan(&snapshot, now());
    plan.warnings.iter().for_each(|warning| eprintln!("warning: {}", planner::printable(warning)));
    let text = match args.output {
        Format::Table => table::render(&plan),
        Format::Json => serde_json::to_string_pretty(&Printed {
            plan: &plan,
            placements: args.placements.then_some(&plan.placements),
        })?,
    };
    console::print(&text)
}
