//! Minting and deleting the tickets of bought machines.

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{DeleteParams, PostParams},
};
use muster_model::Snapshot;
use muster_providers::Boot;
use muster_shared::{
    errors::ignore_not_found,
    resources::Machine,
    ticket::{self, Ticket},
    values::Period,
};
use secrecy::SecretString;

use crate::{download::AgentDownload, user_data::UserData};

/// What every new server is told.
#[derive(Clone)]
pub struct Joining {
    pub agent: AgentDownload,
    pub deadline: Period,
}

impl Joining {
    /// Fails now if the user data of some later server would.
    pub fn check(&self, server_url: &str) -> Result<()> {
        let ticket = Ticket::mint(b"")?;
        let longest_name = "m".repeat(63);
        for arch in ["amd64", "arm64"] {
            let boot = Boot { arch, gateway: Some([100, 100, 100, 100].into()) };
            self.user_data(&[server_url.into()], b"", &ticket, &longest_name, boot)?;
        }
        Ok(())
    }

    fn user_data(
        &self,
        servers: &[String],
        ca_bundle: &[u8],
        ticket: &Ticket,
        machine: &str,
        Boot { arch, gateway }: Boot,
    ) -> Result<SecretString> {
        let agent = self.agent.source(ca_bundle);
        UserData { servers, ticket, machine, agent: agent.as_ref(), arch, gateway, deadline: self.deadline.0 }.render()
    }

    /// A ticket, and the user data that holds it. It is good for nothing until it is stored.
    pub(super) fn mint(
        &self,
        ca_bundle: &[u8],
        snapshot: &Snapshot<'_>,
        machine: &str,
        boot: Boot,
    ) -> Result<(Ticket, SecretString)> {
        let servers = snapshot.settings.server_urls(snapshot.cluster);
        ensure!(!servers.is_empty(), "the cluster advertises no address for its API server: give --server-url");
        let ticket = Ticket::mint(ca_bundle)?;
        let user_data = self.user_data(&servers, ca_bundle, &ticket, machine, boot)?;
        Ok((ticket, user_data))
    }

    pub(super) async fn store(
        &self,
        client: &Client,
        ticket: &Ticket,
        machine: &Machine,
        now: Timestamp,
    ) -> Result<()> {
        let expires = self.deadline.after(machine.creation_timestamp().map_or(now, |time| time.0));
        let mut secret =
            ticket.to_secret(&machine.spec.pool, &format!("Muster ticket for {}", machine.name()), expires);
        secret.owner_references_mut().extend(machine.owner_ref(&()));
        secrets(client).create(&PostParams::default(), &secret).await.context("cannot create its ticket")?;
        Ok(())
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
    let outcome = secrets(client).delete(&ticket::secret_name(id), &DeleteParams::default()).await;
    ignore_not_found(outcome).with_context(|| format!("cannot delete the Secret of ticket {id}"))
}
