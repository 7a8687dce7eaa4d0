//! Starting k3s, and saying why no Node comes of it. k3s itself retries for ever, and only logs.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use muster_shared::ticket::Ticket;
use secrecy::ExposeSecret;
use tokio::time::{Instant, sleep};

use super::enrolment;
use crate::{
    agent::{Agent, Refusal},
    cluster::{self, Cluster},
    host::{Host, systemd},
    journal::{self, Journal},
    k3s::{self, supervisor},
};

const UNIT: &str = include_str!("../../../packaging/systemd/k3s-agent.service");
const DIAGNOSE_EVERY: Duration = Duration::from_secs(10);
const PATIENCE: Duration = Duration::from_secs(180);

/// Restarts k3s only if `inputs`, a hash of all that it reads, is not what it was started with.
pub async fn start(host: &Host, inputs: &str) -> Result<()> {
    if !systemd::is_installed(host, systemd::K3S) {
        journal::place(host, &systemd::unit_path(systemd::K3S), UNIT.as_bytes(), 0o644)?;
    }
    let is_current = Journal::load(host)?.started_with.as_deref() == Some(inputs);
    systemd::launch(host, if is_current { "start" } else { "restart" }, systemd::K3S).await?;
    Journal::update(host, |journal| journal.started_with = Some(inputs.into()))
}

/// Returns a connection as the node.
pub async fn await_node(agent: &Agent, ticket: &Ticket, with_ticket: &Cluster) -> Result<Cluster> {
    let began = Instant::now();
    let mut next_diagnosis = began + DIAGNOSE_EVERY;
    loop {
        let is_due = Instant::now() >= next_diagnosis;
        match cluster::own_node(agent).await {
            Ok(Some((cluster, _))) => return Ok(cluster),
            Err(error) if is_due => return Err(error),
            // k3s writes its key and its certificate one after the other.
            Ok(None) | Err(_) => {}
        }
        if is_due {
            diagnose(agent, ticket, with_ticket).await?;
            let complaint = last_complaint(&agent.host, ticket).await;
            ensure!(systemd::restarts(&agent.host, systemd::K3S).await < 2, "k3s keeps exiting: {complaint}");
            ensure!(began.elapsed() < PATIENCE, "k3s runs but has not registered a Node: {complaint}");
            next_diagnosis = Instant::now() + DIAGNOSE_EVERY;
        }
        sleep((began.elapsed() / 20).clamp(Duration::from_millis(100), Duration::from_secs(2))).await;
    }
}

async fn diagnose(agent: &Agent, ticket: &Ticket, cluster: &Cluster) -> Result<()> {
    let Some(password) = agent.host.read_text(k3s::NODE_PASSWORD)? else { return Ok(()) };
    let name = &agent.name;
    match supervisor::certificate_refusal(cluster, name, password.trim()).await {
        Some(401) => bail!(enrolment::dead_ticket(ticket)),
        Some(403) => bail!(Refusal(format!(
            "another machine has joined as {name}: use another name, or, if that machine is gone, delete its Node and run `kubectl -n kube-system delete secret {name}.node-password.k3s`"
        ))),
        _ => Ok(()),
    }
}

async fn last_complaint(host: &Host, ticket: &Ticket) -> String {
    let log = host.run("journalctl", &["--unit", systemd::K3S, "--lines=50", "--output=cat"]).await.unwrap_or_default();
    let is_complaint = |line: &&str| ["level=fatal", "level=error", "Error:"].iter().any(|mark| line.contains(mark));
    let line = log.lines().rfind(is_complaint).unwrap_or("see `journalctl -u k3s-agent` on the machine");
    line.replace(ticket.bearer().expose_secret(), "<ticket>")
}
