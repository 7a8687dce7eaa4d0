//! Minting and deleting the tickets of bought machines.

use anyhow::{Context, Result};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{DeleteParams, PostParams},
};
use muster_shared::{
    resources::Machine,
    ticket::{self, Ticket},
    values::Period,
};
use secrecy::SecretString;

use super::{calls::Request, objects};
use crate::{cluster, download::AgentDownload, planner::Order, user_data::UserData};

/// What every new server is told.
#[derive(Clone)]
pub struct Joining {
    pub agent: AgentDownload,
    pub deadline: Period,
}

impl Joining {
    /// Fails now if the user data of some later server would.
    pub fn check(&self, server_url: &str) -> Result<()> {
        let (ticket, longest_name, gateway) = (Ticket::mint(b"")?, "m".repeat(63), [100, 100, 100, 100].into());
        ["amd64", "arm64"].iter().try_for_each(|arch| {
            self.user_data(&[server_url.into()], b"", &ticket, &longest_name, arch, Some(gateway)).map(drop)
        })
    }

    fn user_data(
        &self,
        servers: &[String],
        ca_bundle: &[u8],
        ticket: &Ticket,
        machine: &str,
        arch: &str,
        gateway: Option<std::net::Ipv4Addr>,
    ) -> Result<SecretString> {
        let agent = self.agent.source(ca_bundle);
        UserData { servers, ticket, machine, agent: agent.as_ref(), arch, gateway, deadline: self.deadline.0 }.render()
    }

    /// The ticket's id is saved on the Machine first. From then on it shows that an order may have been sent.
    pub(super) async fn prepare(&self, client: &Client, machine: &mut Machine, order: &Order) -> Result<Request> {
        let ca_bundle = cluster::ca_bundle(client).await?;
        let ticket = Ticket::mint(&ca_bundle)?;
        let user_data = self.user_data(
            &[std::slice::from_ref(&order.server_url), &order.other_server_urls].concat(),
            &ca_bundle,
            &ticket,
            &order.name,
            order.arch.kubernetes_name(),
            order.gateway,
        )?;
        let mut spec = machine.spec.clone();
        let is_first = spec.tickets.is_empty();
        spec.tickets.push(ticket.id().into());
        *machine = objects::save(client, machine, &spec).await.context("cannot note its ticket")?;

        let expires = self.deadline.after(machine.creation_timestamp().map_or_else(Timestamp::now, |time| time.0));
        let mut secret = ticket.to_secret(&spec.pool, &format!("Muster ticket for {}", order.name), expires);
        secret.owner_references_mut().extend(machine.owner_ref(&()));
        secrets(client).create(&PostParams::default(), &secret).await.context("cannot create its ticket")?;
        Ok(Request::Order { order: Box::new(order.clone()), user_data, is_first })
    }
}

fn secrets(client: &Client) -> Api<Secret> {
    Api::namespaced(client.clone(), ticket::NAMESPACE)
}

pub async fn revoke(client: &Client, machine: &Machine) -> Result<()> {
    // A reusable ticket serves other machines too.
    for id in machine.spec.tickets.iter().filter(|_| !machine.annotations().contains_key(ticket::REUSABLE)) {
        delete_ticket(client, id).await?;
    }
    Ok(())
}

/// A ticket that is gone already is no error.
pub async fn delete_ticket(client: &Client, id: &str) -> Result<()> {
    match secrets(client).delete(&ticket::secret_name(id), &DeleteParams::default()).await {
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(()),
        deleted => deleted.map(drop).with_context(|| format!("cannot delete the Secret of ticket {id}")),
    }
}
