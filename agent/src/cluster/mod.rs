//! The connection to a k3s server, first with the ticket and then as the node.

pub mod servers;
pub mod supervisor;

use std::{fmt::Debug, time::Duration};

use anyhow::{Context, Result, bail};
use futures::{Stream, TryStreamExt};
use http::{Request, request};
use k8s_openapi::api::core::v1::Node;
use kube::{Api, Client, Config, Resource, config::AuthInfo, runtime::watcher};
use muster_shared::{
    errors::refused_with,
    ticket::{self, Ticket},
};
use serde::de::DeserializeOwned;

use crate::{agent::Agent, error::Refusal, k3s::Credentials};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const REPLY_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a server that is not ready lets the others go first.
const UNREADY_DELAY: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct Cluster {
    /// The URL of the one server that this connection goes to.
    pub server: String,
    pub client: Client,
    /// Without a reply timeout, since a watch is silent for minutes.
    watching: Client,
    /// As DER.
    pub authorities: Vec<Vec<u8>>,
}

impl Cluster {
    /// The ticket is sent only to a server whose CA it pins.
    pub async fn with_ticket(agent: &Agent, ticket: &Ticket) -> Result<Self> {
        let known = servers::known(agent);
        servers::first_to_answer(&known, async |server| {
            let bundle = pinned_bundle(server, ticket).await?;
            let identity = AuthInfo { token: Some(ticket.bearer()), ..AuthInfo::default() };
            let cluster = Self::new(server, bundle.as_bytes(), identity)?;
            if known.len() > 1 { cluster.probed().await } else { Ok(cluster) }
        })
        .await
    }

    /// Straight to a server: the balancer in the kubelet's own kubeconfig is gone when k3s stops.
    pub async fn as_node(agent: &Agent, credentials: &Credentials) -> Result<Self> {
        let file = |path: &str| Some(agent.host.path(path).to_string_lossy().into_owned());
        let identity = AuthInfo {
            client_certificate: file(&credentials.certificate),
            client_key: file(&credentials.key),
            ..AuthInfo::default()
        };
        let connect = |server: &str| {
            Self::new(server, &credentials.server_ca, identity.clone()).context("loading the kubelet's certificate")
        };
        match servers::known(agent).as_slice() {
            [only] => connect(only),
            known => servers::first_to_answer(known, async |server| connect(server)?.probed().await).await,
        }
    }

    /// Fails if the server does not answer. One that is starting or has lost its database is used only as a last resort.
    async fn probed(self) -> Result<Self> {
        if let Err(error) = self.send(Request::get("/readyz"), Vec::new()).await {
            match refused_with(&error) {
                None => return Err(error),
                Some(500..) => tokio::time::sleep(UNREADY_DELAY).await,
                // Every server would say the same of these credentials, and the caller knows what that means.
                Some(_) => {}
            }
        }
        Ok(self)
    }

    fn new(server: &str, bundle: &[u8], identity: AuthInfo) -> Result<Self> {
        let authorities = ticket::vouched_for(bundle);
        let mut config = config(server)?;
        config.root_cert = Some(authorities.clone());
        config.auth_info = identity;
        let client = Client::try_from(config.clone())?;
        config.read_timeout = None;
        Ok(Self { server: server.into(), client, watching: Client::try_from(config)?, authorities })
    }

    pub fn api<K: Resource<DynamicType = ()>>(&self) -> Api<K> {
        Api::all(self.client.clone())
    }

    /// The object now and after each change; `None` while it does not exist.
    pub fn watch<K>(&self, name: &str) -> impl Stream<Item = Result<Option<K>>> + use<K>
    where
        K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + 'static,
    {
        let subject = format!("watching {} {name}", K::kind(&()));
        watcher::watch_object(Api::all(self.watching.clone()), name)
            .map_err(move |error| anyhow::Error::new(error).context(subject.clone()))
    }

    pub async fn send(&self, request: request::Builder, body: Vec<u8>) -> Result<String> {
        Ok(self.client.request_text(request.body(body)?).await?)
    }
}

async fn pinned_bundle(server: &str, ticket: &Ticket) -> Result<String> {
    let mut unverified = config(server)?;
    unverified.accept_invalid_certs = true;
    // An empty list, or kube would look for the system's certificates, which a small image lacks.
    unverified.root_cert = Some(Vec::new());
    let bundle = Client::try_from(unverified)?.request_text(Request::get("/cacerts").body(Vec::new())?).await?;
    if !ticket.pins(bundle.as_bytes()) {
        bail!(Refusal(format!(
            "the CA of {server} is not the one that the ticket pins: check the server address, or get a ticket from that cluster"
        )));
    }
    Ok(bundle)
}

/// This machine's Node and a connection as it, if k3s has registered one and its certificate still works.
pub async fn own_node(agent: &Agent) -> Result<Option<(Cluster, Node)>> {
    let Some(credentials) = Credentials::find(&agent.host)? else { return Ok(None) };
    if credentials.expires <= jiff::Timestamp::now() {
        return Ok(None);
    }
    let cluster = Cluster::as_node(agent, &credentials).await?;
    match cluster.api::<Node>().get_opt(&agent.name).await {
        Err(kube::Error::Api(status)) if status.code == 401 => Ok(None),
        found => {
            let node = found.with_context(|| format!("reading Node {} from {}", agent.name, cluster.server))?;
            Ok(node.map(|node| (cluster, node)))
        }
    }
}

fn config(server: &str) -> Result<Config> {
    let mut config = Config::new(server.parse().context("reading the server address")?);
    config.connect_timeout = Some(CONNECT_TIMEOUT);
    config.read_timeout = Some(REPLY_TIMEOUT);
    config.reset_reader_on_write = true;
    // kube would sit on an eviction that a disruption budget refuses.
    config.default_retry = false;
    Ok(config)
}
