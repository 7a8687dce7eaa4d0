//! The stand-in for the `k3s` binary. It exits where k3s exits, and retries where k3s retries.

pub mod addresses;
mod allocatable;
mod balancer;
mod config;
mod join;
mod node;

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use crate::host::{commands, under};
use crate::kubelet::Kubelet;
use config::Config;
use join::Token;

/// Set on the machines of a cluster in which Hetzner's CSI driver is not installed.
pub(crate) const WITHOUT_CSI: &str = "LAB_WITHOUT_CSI";

pub async fn main(version: &str, arguments: &[String]) -> Result<()> {
    match arguments.split_first().map(|(first, rest)| (first.as_str(), rest)) {
        Some(("--version" | "-v", _)) => {
            println!("k3s version {version} (stand-in)\ngo version none");
            Ok(())
        }
        Some(("agent", flags)) => agent(&commands::own_root()?, version, flags).await,
        _ => bail!("the stand-in for k3s knows only `agent` and `--version`"),
    }
}

async fn agent(root: &Path, version: &str, flags: &[String]) -> Result<()> {
    let config = Config::load(root, flags)?;
    let server = config.get("server").context("--server is required")?.trim_end_matches('/');
    ensure!(server.starts_with("https://"), "only https:// URLs are supported, invalid scheme: {server}");
    let token = match config.get("token-file") {
        Some(file) => std::fs::read_to_string(under(root, file)).with_context(|| format!("cannot read {file}"))?,
        None => config.get("token").context("--token is required")?.to_owned(),
    };
    let (token, name) = (Token::parse(token.trim())?, node_name(root, &config)?);
    let interfaces = serde_json::from_str(&commands::call(&["ip", "-json", "address"].map(String::from))?.stdout)?;

    let balancer = balancer::Balancer::start(root, server).await?;
    let joined = persist("info", "Waiting to retrieve agent configuration; server is not ready", async || {
        join::join(root, &balancer.url, &token, &name).await
    })
    .await;
    balancer.follow(joined.api.clone()).await;
    let mut spec = node::describe(root, &config, &name, &interfaces, &joined.server_config)?;
    version.clone_into(&mut spec.version);
    spec.csi_location = spec.csi_location.filter(|_| std::env::var_os(WITHOUT_CSI).is_none());
    let kubelet = persist("error", "Unable to register node with API server", async || {
        Kubelet::register(joined.api.clone(), spec.clone()).await
    })
    .await;

    eprintln!("level=info msg=\"k3s agent is up and running as {name}\"");
    if let Some(socket) = std::env::var_os("NOTIFY_SOCKET") {
        std::os::unix::net::UnixDatagram::unbound()?.send_to(b"READY=1\n", socket)?;
    }
    kubelet.run().await;
    Ok(())
}

fn node_name(root: &Path, config: &Config) -> Result<String> {
    let hostname = std::fs::read_to_string(root.join("etc/hostname"))?;
    let name = config.get("node-name").unwrap_or(hostname.trim()).to_lowercase();
    Ok(match config.get("with-node-id") {
        Some("true") => format!("{name}-{}", join::kept(&root.join("etc/rancher/node/id"), 8)?),
        _ => name,
    })
}

async fn persist<T>(level: &str, complaint: &str, attempt: impl AsyncFn() -> Result<T>) -> T {
    loop {
        match attempt().await {
            Ok(done) => return done,
            Err(error) => {
                eprintln!("time=\"{}\" level={level} msg={:?}", crate::json::now(), format!("{complaint}: {error:#}"))
            }
        }
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}
