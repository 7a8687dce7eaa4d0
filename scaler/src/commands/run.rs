use std::io::IsTerminal;

use anyhow::{Context, Result, ensure};
use tokio::signal::unix::{SignalKind, signal};

use super::AgentDownload;
use crate::{
    cluster::{self, Connection},
    executor::{Executor, Joining},
    hetzner::Access,
    scaler::Scaler,
    snapshot::{Owner, Project, Settings, Snapshot},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    hetzner: Access,
    /// The address at which new machines reach k3s, such as https://10.0.0.2:6443
    #[arg(long, env = "MUSTER_SERVER_URL", value_name = "URL")]
    server_url: String,
    #[command(flatten)]
    agent: AgentDownload,
    #[command(flatten)]
    settings: Settings,
}

pub async fn run(args: Args) -> Result<()> {
    let is_terminal = std::io::stderr().is_terminal();
    tracing_subscriber::fmt().with_writer(std::io::stderr).with_ansi(is_terminal).with_target(false).init();
    let mut terminate = signal(SignalKind::terminate())?;
    // Every step can be taken up again by the next start, so there is nothing to finish first.
    tokio::select! {
        outcome = serve(args) => outcome,
        _ = terminate.recv() => Ok(()),
        _ = tokio::signal::ctrl_c() => Ok(()),
    }
}

async fn serve(Args { connection, hetzner, server_url, agent, mut settings }: Args) -> Result<()> {
    let cluster_name = settings.cluster_name.clone().context("the cluster has no name: give --cluster-name")?;
    ensure!(server_url.starts_with("https://"), "--server-url is {server_url}: it must begin with https://");
    let hetzner = hetzner.connect()?.context("there is no Hetzner token: set HCLOUD_TOKEN or HCLOUD_TOKEN_FILE")?;
    let client = connection.client().await?;
    let owner = Owner { cluster_name, cluster_uid: cluster::uid(&client).await? };
    settings.agent_arches = agent
        .url
        .as_ref()
        .map(|_| ["amd64", "arm64"].into_iter().filter(|arch| agent.checksum(arch).is_some()).collect());
    let joining = Joining { server_url, agent, deadline: settings.join_deadline };
    joining.check()?;

    let mut snapshot = Snapshot { settings, seed: fastrand::u64(..), ..Snapshot::default() };
    snapshot.cloud.project = Some(Project { owner, ..Project::default() });
    let executor = Executor::new(client.clone(), hetzner.clone(), joining);
    Scaler::new(&client, hetzner, executor, snapshot).run().await
}
