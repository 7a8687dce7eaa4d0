//! Finding this machine's Machine, or creating it with a reusable ticket, and waiting for the scaler to fill it in.

use std::{pin::pin, time::Duration};

use anyhow::{Context, Result, anyhow, bail};
use futures::TryStreamExt;
use k8s_openapi::api::core::v1::Node;
use kube::{
    ResourceExt,
    api::{Patch, PatchParams, PostParams},
};
use muster_shared::{
    errors::{describe, refused_with},
    resources::{Machine, MachineSpec},
    sha256_hex,
    ticket::{CONSENT, REUSABLE, Ticket},
};
use serde_json::json;

use crate::{agent::Agent, cluster::Cluster, error::Refusal, identity};

/// How long to wait before saying what for.
const SPEC_TIMEOUT: Duration = Duration::from_secs(20);
/// A new ticket, and a change to a Node, take a moment to reach every part of the API server.
const AUTH_TRIES: u32 = 6;

pub async fn obtain(agent: &Agent, ticket: &Ticket, cluster: &Cluster, as_node: bool) -> Result<Machine> {
    let mut tries = 0;
    loop {
        let error = match find_or_create(agent, ticket, cluster, as_node).await {
            Ok(machine) => return Ok(machine),
            Err(error) => error,
        };
        tries += 1;
        match refused_with(&error) {
            Some(401 | 403) if tries < AUTH_TRIES => tokio::time::sleep(Duration::from_secs(1)).await,
            Some(401) => bail!(invalid_ticket(ticket)),
            Some(403) => bail!(Refusal(describe(&error))),
            _ => return Err(error),
        }
    }
}

pub fn invalid_ticket(ticket: &Ticket) -> Refusal {
    Refusal(format!("ticket {} has expired, or was used or revoked: get a new one from `muster invite`", ticket.id()))
}

async fn find_or_create(agent: &Agent, ticket: &Ticket, cluster: &Cluster, as_node: bool) -> Result<Machine> {
    let name = &agent.name;
    let found = cluster.api::<Machine>().get_opt(name).await.with_context(|| format!("reading Machine {name}"))?;
    match (found, &agent.settings.pool) {
        (Some(machine), Some(pool)) if machine.spec.pool != *pool => bail!(Refusal(format!(
            "Machine {name} is in pool {}, not {pool}: delete it first, or join with another --name",
            machine.spec.pool
        ))),
        (Some(machine), _) if as_node || is_for(agent, ticket, &machine) => Ok(machine),
        (Some(_), Some(_)) => bail!(Refusal(format!(
            "the name {name} is taken: join with another --name, or `kubectl delete mm {name}` if that machine is gone"
        ))),
        (Some(_), None) => bail!(invalid_ticket(ticket)),
        (None, Some(pool)) => create(agent, ticket, cluster, pool, as_node).await,
        (None, None) => bail!(Refusal(format!("there is no Machine {name}: get a new line from `muster invite`"))),
    }
}

fn is_for(agent: &Agent, ticket: &Ticket, machine: &Machine) -> bool {
    let is_listed = machine.spec.tickets.iter().any(|id| id == ticket.id());
    let made_by_another = machine.annotations().get(REUSABLE).is_some_and(|mark| *mark != fingerprint(agent));
    is_listed && !(agent.settings.pool.is_some() && made_by_another)
}

/// Tells apart two machines with one host name and one ticket. The machine id itself is meant to stay private.
fn fingerprint(agent: &Agent) -> String {
    let machine = identity::machine_id(&agent.host).unwrap_or_default();
    let server = identity::hetzner_id(&agent.host).unwrap_or_default();
    let text = format!("muster {machine} {server}");
    sha256_hex(text.as_bytes()).chars().take(16).collect()
}

async fn create(agent: &Agent, ticket: &Ticket, cluster: &Cluster, pool: &str, as_node: bool) -> Result<Machine> {
    let mut creator = cluster.clone();
    if as_node {
        // A ticket may name an existing Node only with that node's consent.
        let consent = Patch::Merge(json!({"metadata": {"annotations": {CONSENT: ticket.id()}}}));
        let patched = cluster.api::<Node>().patch(&agent.name, &PatchParams::default(), &consent).await;
        patched.with_context(|| format!("annotating Node {}", agent.name))?;
        creator = Cluster::with_ticket(agent, ticket).await?;
    }
    let spec = MachineSpec { pool: pool.into(), tickets: vec![ticket.id().into()], ..MachineSpec::default() };
    let mut machine = Machine::new(&agent.name, spec);
    machine.annotations_mut().insert(REUSABLE.into(), fingerprint(agent));
    let created = creator.api().create(&PostParams::default(), &machine).await;
    created.with_context(|| format!("creating Machine {}", agent.name))
}

/// The Machine's spec, once the scaler has said everything that the Node registers with.
pub async fn complete_spec(agent: &Agent, cluster: &Cluster) -> Result<MachineSpec> {
    let claims_server = identity::server_to_look_up(agent).is_some();
    let mut changes = pin!(cluster.watch::<Machine>(&agent.name));
    let mut awaited = "the Machine";
    let waiting = async {
        while let Some(Some(Machine { spec, .. })) = changes.try_next().await? {
            match missing(&spec, claims_server) {
                Some(missing) => awaited = missing,
                None => return Ok(spec),
            }
        }
        bail!(Refusal(format!("Machine {} was deleted: get a new line from `muster invite`", agent.name)))
    };
    let outcome = tokio::time::timeout(SPEC_TIMEOUT, waiting).await;
    outcome
        .map_err(|_| anyhow!("waiting for the scaler to provide {awaited}: check that it runs and the pool exists"))?
}

fn missing(spec: &MachineSpec, claims_server: bool) -> Option<&'static str> {
    if spec.cloud_controller.is_none() {
        Some("the pool's settings")
    } else if spec.server.is_none() && claims_server && spec.in_project.is_none() {
        Some("whether this server is in its Hetzner project")
    } else if spec.private_network.as_ref().is_some_and(|network| network.address.is_none()) {
        Some("this server's private address")
    } else {
        None
    }
}

pub fn provider_id(agent: &Agent, spec: &MachineSpec) -> Result<String> {
    identity::Sources::gather(agent).provider_id(spec.server.is_some() || spec.in_project == Some(true))
}
