//! The requests that change something at Hetzner.

use muster_shared::{keys, resources::Machine};
use secrecy::SecretString;
use tracing::{info, warn};

use crate::{
    hetzner::Hetzner,
    planner::{Act, GroupStep, Order},
    project::Outcome,
    snapshot::Owner,
};

pub enum Request {
    Order { order: Box<Order>, user_data: SecretString, is_first: bool },
    Act(i64, Act),
}

impl Request {
    pub async fn send(self, hetzner: impl Hetzner, owner: Owner, machine: Machine) -> Outcome {
        let outcome = match self {
            Self::Order { order, user_data, is_first } => {
                let result = hetzner.create(&order, &user_data).await;
                Outcome::Ordered { order, is_first, result }
            }
            Self::Act(id, act) => match hetzner.server(id).await {
                Ok(Some(mut server)) if act.suits(&server, &owner, &machine) => {
                    server.labels.extend(machine.metadata.uid.clone().map(|uid| (keys::MACHINE_UID.into(), uid)));
                    Outcome::Acted { id, result: hetzner.act(id, &act, &server.labels).await, act }
                }
                Ok(server) => Outcome::Spared(id, server),
                Err(fault) => Outcome::Unread(fault),
            },
        };
        log(machine.name(), &outcome);
        outcome
    }
}

pub async fn change_groups(hetzner: impl Hetzner, step: GroupStep) -> Outcome {
    let result = hetzner.change_groups(&step).await;
    match (&step, &result) {
        (GroupStep::Create { name, .. }, Ok(())) => info!("made the placement group {name}"),
        (GroupStep::Create { name, .. }, Err(fault)) => warn!("cannot make the placement group {name}: {fault}"),
        (GroupStep::Delete(id), Ok(())) => info!("deleted the empty placement group {id}"),
        (GroupStep::Delete(id), Err(fault)) => warn!("cannot delete the empty placement group {id}: {fault}"),
    }
    Outcome::Grouped(step, result)
}

fn log(machine: &str, outcome: &Outcome) {
    let (to_do, done) = match outcome {
        Outcome::Acted { act: Act::Attach(_), .. } => ("attach", "attached"),
        Outcome::Acted { act: Act::PowerOn, .. } => ("start", "started"),
        Outcome::Acted { act: Act::PowerOff, .. } => ("power off", "powered off"),
        Outcome::Acted { act: Act::Reset, .. } => ("reset", "reset"),
        Outcome::Acted { act: Act::Relabel, .. } => ("relabel", "relabelled"),
        Outcome::Acted { act: Act::Delete { .. }, .. } => ("delete", "deleted"),
        Outcome::Ordered { .. } => ("order", "ordered"),
        _ => ("read", "read"),
    };
    match outcome {
        Outcome::Ordered { result: Ok(created), .. } => info!(machine, server = created.server.id, "{done} its server"),
        Outcome::Acted { id, result: Ok(_), .. } => info!(machine, server = id, "{done} its server"),
        Outcome::Ordered { result: Err(fault), .. }
        | Outcome::Acted { result: Err(fault), .. }
        | Outcome::Unread(fault) => {
            warn!(machine, "cannot {to_do} its server: {fault}");
        }
        Outcome::Spared(..) | Outcome::Grouped(..) => {}
    }
}
