//! Whether this machine may join at all, judged from the machine alone.

use anyhow::{Result, bail};
use muster_shared::ticket::{self, Ticket};

use crate::{
    agent::Agent,
    error::Refusal,
    host::systemd,
    k3s::{self, Credentials},
    state::State,
};

pub async fn check(agent: &Agent, ticket: &Ticket) -> Result<()> {
    let host = &agent.host;
    let has_server_state = host.has(&format!("{}/server/token", k3s::data_folder(host)?))?;
    if has_server_state || systemd::is_running(host, systemd::K3S_SERVER).await? {
        bail!(Refusal(
            "this machine is a k3s server, and Muster manages only agents: use another machine, or run k3s-uninstall.sh here first"
                .into()
        ));
    }
    let Some(credentials) = Credentials::find(host)? else {
        if State::load(host)?.k3s.is_none() && systemd::state(host, systemd::K3S).await? == "active" {
            bail!(Refusal(
                "k3s runs here, but its certificate is not in its data folder: name that folder as data-dir in /etc/rancher/k3s/config.yaml"
                    .into()
            ));
        }
        return Ok(());
    };
    if !ticket.pins(&credentials.server_ca) {
        let remedy = if State::load(host)?.k3s.is_some() { "`muster-agent leave`" } else { "k3s-agent-uninstall.sh" };
        bail!(Refusal(format!(
            "this machine is node {} of another cluster (CA {:.12}): drain it there, run {remedy} here, and join again",
            credentials.node,
            ticket::ca_hash(&credentials.server_ca),
        )));
    }
    if credentials.node != agent.name {
        bail!(Refusal(format!(
            "k3s runs here as node {node}, but the invitation is for {}: run `muster invite` again with --name {node}",
            agent.name,
            node = credentials.node,
        )));
    }
    Ok(())
}
