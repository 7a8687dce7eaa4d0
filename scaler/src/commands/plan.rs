use std::{io::Write, path::PathBuf};

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use muster_shared::keys;
use serde::Serialize;

use crate::{
    cluster::{self, Connection, Watches},
    files,
    hetzner::{Access, Filter, Hetzner},
    planner::{self, Placement, Plan},
    project::Tracker,
    snapshot::{Owner, Project, Settings, Snapshot, Source},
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

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Table,
    Json,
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
        read_live(&args, &mut snapshot).await?;
    } else {
        snapshot.cluster = files::read_cluster(&args.files, now())?;
    }
    if let Some(path) = &args.catalog {
        snapshot.cloud.catalog = files::read_catalog(path)?;
    } else if snapshot.cloud.project.is_none() {
        snapshot.cloud.catalog = args.hetzner.connect()?.context(NO_PRICES)?.catalog().await?;
    }
    let plan = planner::plan(&snapshot, now());
    plan.warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
    let text = match args.output {
        Format::Table => table::render(&plan),
        Format::Json => serde_json::to_string_pretty(&Printed {
            plan: &plan,
            placements: args.placements.then_some(&plan.placements),
        })?,
    };
    match writeln!(std::io::stdout(), "{}", text.trim_end()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(error).context("cannot print the plan"),
        _ => Ok(()),
    }
}

async fn read_live(args: &Args, snapshot: &mut Snapshot) -> Result<()> {
    let client = args.connection.client().await?;
    let cluster_uid = cluster::uid(&client).await?;
    Watches::start(&client).read_once(&mut snapshot.cluster).await?;
    snapshot.source = Source::Listing;
    let Some(hetzner) = args.hetzner.connect()? else { return Ok(()) };
    let cluster_name = match &args.settings.cluster_name {
        Some(name) => name.clone(),
        // An operator's shell need not know what the scaler calls the cluster: its servers say.
        None => {
            let servers =
                hetzner.servers(Filter::Labelled([(keys::CLUSTER_UID.into(), cluster_uid.clone())].into())).await?;
            servers
                .iter()
                .find_map(|server| server.labels.get(keys::CLUSTER))
                .cloned()
                .unwrap_or_else(|| "cluster".into())
        }
    };
    snapshot.cloud.project = Some(Project { owner: Owner { cluster_name, cluster_uid }, ..Project::default() });
    Tracker::default().refresh(&hetzner, snapshot, Timestamp::now()).await;
    if let Some(cause) = snapshot.cloud.project.as_ref().and_then(|project| project.stale.as_ref()) {
        bail!("there is no plan while {cause}");
    }
    Ok(())
}
