//! `muster tickets`: the tickets that are still valid, and revoking them.

use anyhow::{Context, Result};
use comfy_table::{Table, presets::NOTHING};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client, ResourceExt, api::ListParams};
use muster_daemon::{
    cluster::{loose_machines, parse_own},
    executor::delete_ticket,
};
use muster_shared::{
    keys,
    resources::Machine,
    ticket::{self, REUSABLE_GROUP},
};
use serde::Serialize;

use crate::connection::Connection;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    /// Print the list as JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show the tickets that are still valid, without their secrets. This is the default
    List,
    /// End tickets now. Machines that have joined with them stay
    Revoke {
        /// As the list shows them
        #[arg(required = true, value_name = "ID", value_parser = id)]
        ids: Vec<String>,
    },
}

fn id(text: &str) -> Result<String, std::convert::Infallible> {
    // A whole ticket is taken too, and is cut here so that no message can repeat its secret.
    let credentials = text.trim().rsplit("::").next().unwrap_or_default();
    Ok(credentials.trim_start_matches("bootstrap-token-").chars().take_while(|c| *c != '.').take(16).collect())
}

#[derive(Serialize)]
struct Entry {
    id: String,
    pool: String,
    reusable: bool,
    /// The Machine that lists it, if it is for one machine.
    machine: Option<String>,
    expires: Option<Timestamp>,
}

impl Entry {
    fn new(secret: &Secret, machines: &[Machine]) -> Option<Self> {
        let field = |key: &str| String::from_utf8(secret.data.as_ref()?.get(key)?.0.clone()).ok();
        let id = field("token-id")?;
        let reusable = field("auth-extra-groups")?.split(',').any(|group| group == REUSABLE_GROUP);
        let machine = machines.iter().find(|machine| !reusable && machine.spec.tickets.contains(&id));
        Some(Self {
            id,
            pool: secret.labels().get(keys::POOL)?.clone(),
            reusable,
            machine: machine.map(Machine::name_any),
            expires: field("expiration").and_then(|time| time.parse().ok()),
        })
    }
}

pub async fn run(args: Args) -> Result<()> {
    let client = args.connection.client().await?;
    let ours = ListParams::default().labels(keys::POOL).fields("type=bootstrap.kubernetes.io/token");
    let secrets = Api::<Secret>::namespaced(client.clone(), ticket::NAMESPACE).list(&ours).await;
    let secrets = secrets.context("listing tickets, which takes the right to list Secrets in kube-system")?;
    let machines = match loose_machines(&client).list(&ListParams::default()).await {
        // Muster has been uninstalled.
        Err(kube::Error::Api(status)) if status.code == 404 => Vec::new(),
        listed => listed.context("listing Machines")?.items,
    };
    let machines: Vec<Machine> = machines.iter().filter_map(|it| parse_own(serde_json::json!(it)).ok()).collect();
    let mut entries: Vec<_> = secrets.iter().filter_map(|secret| Entry::new(secret, &machines)).collect();

    let text = match args.action {
        Some(Action::Revoke { ids }) => revoke(&client, &ids, &entries, &machines).await?,
        Some(Action::List) | None => {
            entries.retain(|entry| entry.expires.is_none_or(|expires| expires > Timestamp::now()));
            entries.sort_by_key(|entry| (entry.pool.clone(), entry.expires));
            if args.json { serde_json::to_string_pretty(&entries)? } else { table(&entries) }
        }
    };
    super::console::print(&text)
}

fn table(entries: &[Entry]) -> String {
    if entries.is_empty() {
        return "No ticket is valid.".into();
    }
    let row = |entry: &Entry| {
        let holder = if entry.reusable { "any machine" } else { entry.machine.as_deref().unwrap_or("-") };
        let expires = entry.expires.map_or("never".into(), |expires| expires.to_string());
        [entry.id.clone(), entry.pool.clone(), holder.into(), expires]
    };
    let mut table = Table::new();
    table
        .load_style(NOTHING)
        .set_header(["ID", "POOL", "FOR", "EXPIRES"])
        .add_rows(entries.iter().map(|entry| row(entry).map(|cell| muster_model::printable(&cell))));
    for column in table.column_iter_mut() {
        column.set_padding((0, 3));
    }
    table.trim_fmt()
}

async fn revoke(client: &Client, ids: &[String], entries: &[Entry], machines: &[Machine]) -> Result<String> {
    let find = |id: &String| {
        let entry = entries.iter().find(|entry| entry.id == *id);
        entry.with_context(|| format!("there is no ticket {id:?}, so nothing was revoked: see `muster tickets`"))
    };
    let mut lines = Vec::new();
    for entry in ids.iter().map(find).collect::<Result<Vec<_>>>()? {
        delete_ticket(client, &entry.id).await?;
        lines.push(format!("Ticket {} is revoked. The API server may accept it for ten seconds more.", entry.id));
        let waiting = machines.iter().find(|machine| entry.machine.as_deref() == Some(machine.name()));
        if let Some(name) = waiting.filter(|it| it.spec.server.is_none() && it.stage().is_none()).map(Machine::name) {
            lines.push(format!("Machine {name} waited for it: invite it again, or `kubectl delete mm {name}`."));
        }
    }
    Ok(lines.join("\n"))
}
