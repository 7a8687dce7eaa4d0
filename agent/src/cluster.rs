//! The connection to the k3s server, first with the ticket and then as the node.

use std::{fmt::Debug, time::Duration};

use anyhow::{Context, Result, bail};
use futures::{Stream, TryStreamExt};
use http::{Request, request};
use k8s_openapi::api::core::v1::Node;
use kube::{Api, Client, Config, Resource, config::AuthInfo, runtime::watcher};
use muster_shared::ticket::{self, Ticket};
use serde::de::DeserializeOwned;

use crate::{
    agent::{Agent, Refusal},
    k3s::Credentials,
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const REPLY_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Cluster {
    pub client: Client,
    /// Without a reply timeout, since a watch is silent for minutes.
    watching: Client,
    /// As DER.
    pub authorities: Vec<Vec<u8>>,
}

impl Cluster {
    /// The ticket is sent only to a server whose CA it pins.
    pub async fn with_ticket(agent: &Agent, ticket: &Ticket) -> Result<Self> {
        let mut unverified = config(&agent.server)?;
        unverified.accept_invalid_certs = true;
        // An empty list, or kube would look for the system's certificates, which a small image lacks.
        unverified.root_cert = Some(Vec::new());
        let bundle = Client::try_from(unverified)?.request_text(Request::get("/cacerts").body(Vec::new())?).await;
        let bundle = bundle.with_context(|| format!("cannot reach the k3s server at {}", agent.server))?;
        if !ticket.pins(bundle.as_bytes()) {
            bail!(Refusal(format!(
                "the CA of {} is not the one that the ticket pins: check the server address, or get a ticket from that cluster",
                agent.server
            )));
        }
        let identity = AuthInfo { token: Some(ticket.bearer()), ..AuthInfo::default() };
        Self::new(&agent.server, bundle.as_bytes(), identity)
    }

    /// Straight to the server: the balancer in the kubelet's own kubeconfig is gone when k3s stops.
    pub fn as_node(agent: &Agent, credentials: &Credentials) -> Result<Self> {
        let file = |path: &str| Some(agent.host.path(path).to_string_lossy().into_owned());
        let identity = AuthInfo {
            client_certificate: file(&credentials.certificate),
            client_key: file(&credentials.key),
            ..AuthInfo::default()
        };
        Self::new(&agent.server, &credentials.server_ca, identity).context("loading the kubelet's certificate")
    }

    fn new(server: &str, bundle: &[u8], identity: AuthInfo) -> Result<Self> {
        let authorities = ticket::vouched_for(bundle);
        let mut config = config(server)?;
        config.root_cert = Some(authorities.clone());
        config.auth_info = identity;
        let client = Client::try_from(config.clone())?;
        config.read_timeout = None;
        Ok(Self { client, watching: Client::try_from(config)?, authorities })
    }

    pub fn api<K: Resource<DynamicType = ()>>(&self) -> Api<K> {
        Api::all(self.client.clone())
    }

    /// The object now and after each change; `None` while it does not exist.
    pub fn follow<K>(&self, name: &str) -> impl Stream<Item = Result<Option<K>>> + use<K>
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

/// This machine's Node and a connection as it, if k3s has registered one and its certificate still works.
pub async fn own_node(agent: &Agent) -> Result<Option<(Cluster, Node)>> {
    let Some(credentials) = Credentials::find(&agent.host)? else { return Ok(None) };
    if credentials.expires <= jiff::Timestamp::now() {
        return Ok(None);
    }
    let cluster = Cluster::as_node(agent, &credentials)?;
    match cluster.api::<Node>().get_opt(&agent.name).await {
        Err(kube::Error::Api(status)) if status.code == 401 => Ok(None),
        found => {
            let node = found.with_context(|| format!("reading Node {} from {}", agent.name, agent.server))?;
            Ok(node.map(|node| (cluster, node)))
        }
    }
}

/// The HTTP status with which the server refused, if that is what happened.
pub fn refused_with(error: &anyhow::Error) -> Option<u16> {
    error.chain().find_map(|cause| match cause.downcast_ref()? {
        kube::Error::Api(status) => Some(status.code),
        _ => None,
    })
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
