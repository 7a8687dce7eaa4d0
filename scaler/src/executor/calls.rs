//! The requests that change something at Hetzner.

use muster_shared::resources::Machine;
use secrecy::SecretString;
use tracing::{info, warn};

use crate::{
    hetzner::{Fault, Hetzner, Switch},
    planner::Order,
    project::Outcome,
    snapshot::{Owner, Power},
};

pub enum Request {
    Order { order: Box<Order>, user_data: SecretString, is_first: bool },
    Power { id: i64, switch: Switch },
    Delete { id: i64, even_if_off: bool },
}

impl Request {
    pub async fn send(self, hetzner: impl Hetzner, owner: Owner, machine: Machine) -> Outcome {
        let name = machine.name();
        let outcome = match self {
            Self::Order { order, user_data, is_first } => {
                let result = hetzner.create(&order, &user_data).await;
                Ok(Outcome::Ordered { order, is_first, result })
            }
            Self::Power { id, switch } => power(&hetzner, &owner, &machine, id, switch).await,
            Self::Delete { id, even_if_off } => delete(&hetzner, &owner, &machine, id, even_if_off).await,
        };
        let outcome = outcome.unwrap_or_else(Outcome::Failed);
        match &outcome {
            Outcome::Ordered { result: Ok(created), .. } => {
                info!(machine = name, server = created.server.id, "ordered its server")
            }
            Outcome::Ordered { result: Err(fault), .. } => warn!(machine = name, "cannot order its server: {fault}"),
            Outcome::Deleted(id) => info!(machine = name, server = id, "deleted its server"),
            Outcome::Failed(fault) => warn!(machine = name, "cannot act on its server, and will try again: {fault}"),
            Outcome::Seen(..) => {}
        }
        outcome
    }
}

/// The listing may be a minute old, so what makes a server ours is read once more.
async fn delete(
    hetzner: &impl Hetzner,
    owner: &Owner,
    machine: &Machine,
    id: i64,
    even_if_off: bool,
) -> Result<Outcome, Fault> {
    match hetzner.server(id).await? {
        Some(server)
            if owner.bought(&server, machine)
                && !server.delete_protected
                && (even_if_off || server.power == Power::On) =>
        {
            hetzner.delete(id).await.map(|()| Outcome::Deleted(id))
        }
        other => Ok(Outcome::Seen(id, other)),
    }
}

async fn power(
    hetzner: &impl Hetzner,
    owner: &Owner,
    machine: &Machine,
    id: i64,
    switch: Switch,
) -> Result<Outcome, Fault> {
    let server = hetzner.server(id).await?;
    if server.as_ref().is_some_and(|server| owner.bought(server, machine) && server.power == Power::On) {
        hetzner.power(id, switch).await?;
        info!(machine = machine.name(), server = id, ?switch, "switched its server");
    }
    Ok(Outcome::Seen(id, server))
}
