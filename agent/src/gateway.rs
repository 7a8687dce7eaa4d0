//! The default route and DNS of a machine whose private network's DHCP gives neither.
//!
//! They are put back whenever they go, which works with netplan, networkd and ifupdown alike.

use std::{
    convert::Infallible,
    fs::File,
    io::Write,
    net::{IpAddr, Ipv4Addr},
    process::Stdio,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use tokio::io::{AsyncBufReadExt, BufReader};
use tracing::{info, warn};

use crate::{
    agent::Agent,
    host::{Host, systemd},
    identity, managed_files,
};

/// Hetzner's recursive resolvers, which answer only its own servers.
const HETZNER_DNS: [Ipv4Addr; 2] = [Ipv4Addr::new(185, 12, 64, 1), Ipv4Addr::new(185, 12, 64, 2)];
pub const RESOLVED_DROP_IN: &str = "/etc/systemd/resolved.conf.d/muster.conf";
const RESOLV_CONF: &str = "/etc/resolv.conf";

pub async fn keep(agent: &Agent) -> Infallible {
    let Some(gateway) = agent.settings.gateway else { return std::future::pending().await };
    let mut nameservers = agent.settings.nameservers.clone();
    if nameservers.is_empty() && identity::hetzner_id(&agent.host).is_some() {
        nameservers.extend(HETZNER_DNS.map(IpAddr::V4));
    }
    let mut last_error = String::new();
    loop {
        let Err(error) = watch(&agent.host, gateway, &nameservers).await;
        let message = format!("keeping the route through {gateway}: {error:#}");
        if message != last_error {
            warn!("{message}");
            last_error = message;
        }
        tokio::time::sleep(Duration::from_secs(2)).await;
    }
}

async fn watch(host: &Host, gateway: Ipv4Addr, nameservers: &[IpAddr]) -> Result<Infallible> {
    let mut monitor = host.tool("ip")?.args(["-4", "monitor", "route"]).stdout(Stdio::piped()).spawn()?;
    let mut changes = BufReader::new(monitor.stdout.take().context("`ip monitor` has no output")?).lines();
    let gateway = gateway.to_string();
    loop {
        set_nameservers(host, nameservers).await?;
        let routes = host.run("ip", &["-json", "-4", "route", "show", "default"]).await?;
        if matches!(routes.trim(), "" | "[]") {
            host.run("ip", &["route", "replace", "default", "via", &gateway]).await?;
            info!("set the default route through {gateway}");
        }
        // Routes to pods come and go all day. Those that a lost address takes with it go unannounced, but its return is.
        loop {
            let Some(change) = changes.next_line().await? else { bail!("`ip monitor` ended") };
            if change.contains("default") || change.contains(&gateway) || change.starts_with("local ") {
                break;
            }
        }
    }
}

async fn set_nameservers(host: &Host, nameservers: &[IpAddr]) -> Result<()> {
    let nameservers: Vec<_> = nameservers.iter().map(IpAddr::to_string).collect();
    if nameservers.is_empty() {
        return Ok(());
    }
    if host.has("/run/systemd/resolve")? {
        let text = format!("[Resolve]\nDNS={}\n", nameservers.join(" "));
        if managed_files::write(host, RESOLVED_DROP_IN, text.as_bytes(), 0o644)? {
            systemd::systemctl(host, &["restart", "systemd-resolved"]).await?;
        }
        return Ok(());
    }
    let present = host.read_text(RESOLV_CONF)?.unwrap_or_default();
    let is_listed = |server: &str| present.lines().any(|line| line.split_whitespace().eq(["nameserver", server]));
    let missing = nameservers.iter().filter(|server| !is_listed(server));
    let lines: String = missing.map(|server| format!("\nnameserver {server}")).collect();
    if !lines.is_empty() {
        // Appended in place, since it is often a link.
        let file = File::options().append(true).create(true).open(host.path(RESOLV_CONF));
        file.and_then(|mut file| writeln!(file, "{lines}")).with_context(|| format!("writing {RESOLV_CONF}"))?;
    }
    Ok(())
}
