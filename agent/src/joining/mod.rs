//! From a ticket to a registered Node. An attempt starts from the top each time, and skips what is done.

mod addresses;
mod adoption;
mod capacity;
mod installation;
mod machine;
mod network;
pub mod preflight;
mod profile;
mod startup;

use anyhow::Result;
use muster_shared::resources::Stage;
use secrecy::ExposeSecret;

use crate::{
    agent::{Agent, TICKET},
    cluster::{self, Cluster, supervisor},
    identity,
    k3s::Credentials,
    report::Reporter,
    state::{Origin, Phase, State},
};

pub async fn attempt(agent: &Agent, reporter: &mut Reporter<'_>) -> Result<()> {
    let host = &agent.host;
    let ticket = agent.ticket()?;
    preflight::check(agent, &ticket).await?;
    let origin = if Credentials::find(host)?.is_some() { Origin::Adopted } else { Origin::Installed };

    // The ticket is deleted as soon as the Node exists, so the node's own identity is tried first.
    let registered = cluster::own_node(agent).await?;
    let cluster = match &registered {
        Some((cluster, _)) => cluster.clone(),
        None => Cluster::with_ticket(agent, &ticket).await?,
    };
    let machine = machine::obtain(agent, &ticket, &cluster, registered.is_some()).await?;
    State::update(host, |state| {
        state.k3s.get_or_insert(origin);
        state.bought = machine.spec.server.is_some();
        state.hetzner_id = identity::hetzner_id(host);
    })?;
    reporter.attach(Some(&cluster));
    reporter.observe(machine.status.as_ref());
    reporter.status().capacity = Some(capacity::measure(agent));
    reporter.reach(Stage::Connected).await?;
    supervisor::refresh_servers(agent, &cluster).await;

    let cluster = match registered {
        Some((cluster, node)) => {
            adoption::adopt(agent, &cluster, &node).await?;
            cluster
        }
        None => installation::install(agent, &ticket, &cluster, reporter).await?,
    };
    reporter.attach(Some(&cluster));
    reporter.reach(Stage::Registered).await?;
    // A reusable ticket would stay a join credential on this disk, and let k3s bring back a Node that was deleted.
    host.write(TICKET, ticket.spent().text().expose_secret().as_bytes(), 0o600)?;
    State::update(host, |state| state.phase = Phase::Joined)
}
