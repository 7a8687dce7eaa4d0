//! `muster invite`: a ticket for a machine that somebody already owns, wrapped as a line to paste or as user data.

use std::{io::Write, net::Ipv4Addr, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Secret, Service};
use kube::{Api, Client, Resource, ResourceExt, api::PostParams};
use muster_daemon::{
    cluster::ca_bundle,
    download::{AgentDownload, AgentService},
    user_data::Bootstrap,
};
use muster_shared::{
    keys,
    resources::{Additions, Labels, NodePool, Taint},
    ticket::{self, Ticket},
    values::Period,
};
use secrecy::{ExposeSecret, SecretString};

use super::running_scaler::RunningScaler;
use crate::connection::Connection;

mod machine;
mod routes;
mod servers;

/// Time enough to log in to a machine, or for Terraform to make one.
const SINGLE_TTL: Period = Period::minutes(60);
/// How long user data goes on trying to get the agent.
const DOWNLOAD_TIMEOUT: Duration = Duration::from_secs(30 * 60);

#[derive(clap::Args)]
pub struct Args {
    /// The NodePool that the machine joins
    #[arg(long)]
    pool: String,
    /// The name of its Machine and Node. To adopt a running k3s, give that node's name [default: the pool's, with a suffix]
    #[arg(long, conflicts_with = "reusable", value_parser = node_name)]
    name: Option<String>,
    /// A label beside the pool's; may be repeated
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = label)]
    labels: Vec<(String, String)>,
    /// A taint beside the pool's; may be repeated
    #[arg(long = "taint", value_name = "KEY=VALUE:EFFECT")]
    taints: Vec<Taint>,
    /// The Node's providerID, such as hrobot://321 [default: from the machine's firmware or cloud-init]
    #[arg(long, value_name = "ID", conflicts_with = "reusable", value_parser = provider_id)]
    provider_id: Option<String>,
    /// Let any number of machines join, each under its host name. Whoever has such a ticket can join the cluster
    #[arg(long, requires = "ttl")]
    reusable: bool,
    /// How long the ticket is valid, such as 30m or 720h [default for one machine: 1h]
    #[arg(long)]
    ttl: Option<Period>,
    /// Print cloud-init user data instead of a line to paste
    #[arg(long)]
    user_data: bool,
    /// Set and keep a default route through this address, for a machine with no public IPv4
    #[arg(long, value_name = "IP")]
    gateway: Option<Ipv4Addr>,
    /// A k3s server as the machine reaches it; may be repeated [default: the kubeconfig's, the scaler's, and all that the cluster has]
    #[arg(long, env = "MUSTER_SERVER_URL", value_name = "URL", value_parser = crate::flags::https_url)]
    server_url: Vec<String>,
    #[command(flatten)]
    agent: AgentDownload,
    #[command(flatten)]
    connection: Connection,
}

fn node_name(text: &str) -> Result<String, &'static str> {
    if keys::is_node_name(text) {
        Ok(text.into())
    } else {
        Err("use at most 63 lower-case letters, digits, '-' and '.'")
    }
}

fn label(text: &str) -> Result<(String, String), &'static str> {
    match text.split_once('=') {
        Some((key, _)) if key.starts_with("muster.k3s/") => Err("Muster sets the labels of muster.k3s itself"),
        Some((key, value)) if keys::is_label_key(key) && keys::is_label_value(value) => Ok((key.into(), value.into())),
        _ => Err("write it as key=value, with up to 63 letters, digits, '-', '_' or '.' on each side"),
    }
}

fn provider_id(text: &str) -> Result<String, &'static str> {
    if keys::is_provider_id(text) { Ok(text.into()) } else { Err("write it as scheme://id, such as hrobot://321") }
}

pub async fn run(mut args: Args) -> Result<()> {
    let (pool, ttl) = (&args.pool, args.ttl.unwrap_or(SINGLE_TTL));
    ensure!(!ttl.0.is_zero(), "a ticket with --ttl {ttl} would be dead at once: give it some time, such as 1h");
    ensure!(
        args.reusable || ttl <= ticket::INVITATION_LASTS,
        "an invitation for one machine ends after {}: give a shorter --ttl, or use --reusable",
        ticket::INVITATION_LASTS
    );
    let additions = args.additions()?;
    let client = args.connection.client().await?;
    check_pool(&client, pool).await?;
    let scaler = RunningScaler::read(&client).await;
    if args.agent.url.is_none() && args.agent.service.is_none() {
        args.agent.service = installed_service(&client, &scaler).await?;
    }

    let name = if args.reusable { None } else { Some(args.name.clone().unwrap_or_else(|| machine::new_name(pool))) };
    let ca_bundle = ca_bundle(&client).await?;
    let ticket = Ticket::mint(&ca_bundle)?;
    let servers = servers::Servers::find(&client).await?;
    if args.server_url.is_empty() {
        let own = args.connection.config().await?.cluster_url.to_string();
        args.server_url = servers.urls(&own, scaler.settings.and_then(|settings| settings.server_url))?;
    }
    // Before anything is written, so that a mistake in the arguments leaves nothing behind.
    let text = args.render(&servers, &ca_bundle, &ticket, name.as_deref(), &additions)?;

    let mut warnings = Vec::from_iter(routes::warning(&client).await);
    let expires = ttl.after(Timestamp::now());
    let secret = match &name {
        Some(name) => {
            let invited = machine::create_or_renew(&client, name, pool, additions, &ticket).await?;
            warnings.extend(invited.warning);
            let mut secret = ticket.to_secret(pool, name, expires);
            secret.owner_references_mut().extend(invited.machine.owner_ref(&()));
            secret
        }
        // It has no owner: a pool that is made anew must not end a ticket that is in people's user data.
        None => ticket.to_reusable_secret(pool, "any machine", expires),
    };
    let created = Api::<Secret>::namespaced(client, ticket::NAMESPACE).create(&PostParams::default(), &secret).await;
    created.with_context(|| format!("creating the Secret of ticket {} in {}", ticket.id(), ticket::NAMESPACE))?;

    args.explain(&ticket, name.as_deref(), expires, warnings);
    super::console::print(text.expose_secret())
}

/// The Service that the chart makes, in the scaler's namespace.
async fn installed_service(client: &Client, scaler: &RunningScaler) -> Result<Option<AgentService>> {
    let namespace = scaler.namespace.clone().unwrap_or_else(|| "muster-system".into());
    let service = AgentService { namespace, name: "muster".into(), port: "http".into() };
    let found = Api::<Service>::namespaced(client.clone(), &service.namespace).get_metadata_opt(&service.name).await;
    let found = found.context("looking for the scaler's Service: pass --agent-url or --agent-service")?;
    let Some(found) = found else { return Ok(None) };
    let serves_agent = found.labels().get(keys::SERVES_AGENT).is_none_or(|value| value != "false");
    Ok(if serves_agent { Some(service) } else { None })
}

async fn check_pool(client: &Client, name: &str) -> Result<()> {
    let pools = Api::<NodePool>::all(client.clone());
    let found = pools.get_metadata_opt(name).await.with_context(|| format!("reading NodePool {name}"))?;
    let pool = found.with_context(|| {
        format!("there is no NodePool {name}: see `kubectl get nodepools`, or create it; `spec: {{}}` is enough")
    })?;
    ensure!(pool.metadata.deletion_timestamp.is_none(), "NodePool {name} is being deleted: choose another pool");
    Ok(())
}

impl Args {
    fn additions(&self) -> Result<Additions> {
        let labels: Labels = self.labels.iter().cloned().collect();
        for (index, taint) in self.taints.iter().enumerate() {
            let is_repeated = self.taints.iter().take(index).any(|earlier| earlier.same_slot(taint));
            ensure!(!is_repeated, "--taint {taint} repeats a key and effect: keep one of them");
        }
        // With a reusable ticket the machine declares them itself.
        if self.reusable
            && let Some(key) = labels.keys().find(|key| !keys::kubelet_may_set(key))
        {
            bail!("a machine may not give itself the label {key}: put it on the pool");
        }
        Ok(Additions { labels, taints: self.taints.clone() })
    }

    fn render(
        &self,
        servers: &servers::Servers,
        ca_bundle: &[u8],
        ticket: &Ticket,
        name: Option<&str>,
        own: &Additions,
    ) -> Result<SecretString> {
        let mut arguments = Vec::new();
        match name {
            Some(name) => arguments.push(format!("--name={name}")),
            None => {
                arguments.push(format!("--pool={}", self.pool));
                arguments.extend(own.labels.iter().map(|(key, value)| format!("--label={key}={value}")));
                arguments.extend(own.taints.iter().map(|taint| format!("--taint={taint}")));
            }
        }
        arguments.extend(self.provider_id.iter().map(|id| format!("--provider-id={id}")));
        arguments.extend(servers.peers.iter().map(|peer| format!("--peer={peer}")));
        let agent = self.agent.source(ca_bundle);
        let bootstrap = Bootstrap { ticket, servers: self.server_url.clone(), arguments, agent, gateway: self.gateway };
        if self.user_data { bootstrap.script(None, DOWNLOAD_TIMEOUT) } else { bootstrap.line() }
    }

    /// On standard error, so that standard output can go to a file or to Terraform.
    fn explain(&self, ticket: &Ticket, name: Option<&str>, expires: Timestamp, warnings: Vec<String>) {
        let (id, pool, who) = (ticket.id(), &self.pool, name.unwrap_or("any machine"));
        let mut notes = vec![format!("Ticket {id} lets {who} join pool {pool} until {expires:.0}.")];
        if self.reusable {
            notes.push(format!("Keep it as secret as a k3s token. `muster tickets revoke {id}` ends it."));
        }
        if self.agent.url.is_none() && self.agent.service.is_none() {
            notes.push(
                "The machine needs the agent's package, since there is no --agent-url or --agent-service.".into(),
            );
        }
        if self.gateway.is_some() && self.agent.url.is_some() && !self.user_data {
            notes.push(
                "This downloads the agent before it sets the route. If there is none yet, use --user-data.".into(),
            );
        }
        notes.extend(warnings);
        notes.push(if self.user_data { "Use this as user data:" } else { "Paste this on the machine:" }.into());
        let _ = writeln!(std::io::stderr(), "{}\n", notes.join("\n"));
    }
}
