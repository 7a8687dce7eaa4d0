//! What every part of the agent works from.

use anyhow::{Context, Result, ensure};
use muster_shared::{keys, ticket::Ticket};

use crate::{host::Host, k3s, settings::Settings};

/// While it is absent the agent is dormant. k3s reads it too.
pub const TICKET: &str = "/etc/muster/ticket";

pub struct Agent {
    pub host: Host,
    pub settings: Settings,
    pub server: String,
    /// Of the Machine and the Node.
    pub name: String,
}

impl Agent {
    pub fn load(host: Host) -> Result<Self> {
        ensure!(
            host.has(TICKET)?,
            "this machine has no ticket: run `muster invite` where you use kubectl, and paste its line here"
        );
        let settings = Settings::load(&host)?;
        Self::new(host, settings)
    }

    pub fn new(host: Host, settings: Settings) -> Result<Self> {
        settings.check()?;
        let server = settings.server.as_deref().context("no server address: pass --server https://HOST:6443")?;
        let name = match settings.name.clone() {
            Some(name) => name,
            None => own_name(&host)?,
        };
        Ok(Self { server: server.trim_end_matches('/').into(), name, host, settings })
    }

    pub fn ticket(&self) -> Result<Ticket> {
        let text = self.host.read_text(TICKET)?.unwrap_or_default();
        text.parse().with_context(|| format!("reading {TICKET}"))
    }
}

fn own_name(host: &Host) -> Result<String> {
    if let Some(credentials) = k3s::Credentials::find(host)? {
        return Ok(credentials.node);
    }
    let hostname = match host.read_text("/proc/sys/kernel/hostname")? {
        Some(current) => current,
        None => host.read_text("/etc/hostname")?.unwrap_or_default(),
    };
    let name = hostname.trim().to_lowercase();
    ensure!(keys::is_node_name(&name) && name != "localhost", "the host name {name:?} cannot name a node: pass --name");
    Ok(name)
}
