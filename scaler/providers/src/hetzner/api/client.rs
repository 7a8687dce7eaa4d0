//! Hetzner's API over HTTP. It never retries: `polling::outcomes` says what follows a fault.

use std::{
    collections::BTreeMap,
    path::PathBuf,
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use hcloud::models::{
    AttachServerToNetworkRequest, CreatePlacementgroupRequest, CreateServerRequest, CreateServerRequestFirewalls,
    CreateServerRequestPublicNet, ReplaceServerRequest, create_placementgroup_request,
};
use muster_model::Act;
use muster_shared::{resources::Labels, values::NameOrId};
use reqwest::{Method, RequestBuilder, StatusCode};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserializer, de::DeserializeOwned};
use serde_json::{Value, json, value::RawValue};

use super::{
    Action, ApiUsage, Catalog, Cause, Created, Fault, Filter, Found, Group, GroupStep, Hetzner, Lookup, Order, Server,
    ServerSetup, replies,
};

pub const NO_TOKEN: &str = "there is no Hetzner token: set HCLOUD_TOKEN or HCLOUD_TOKEN_FILE";

const READ_TIMEOUT: Duration = Duration::from_secs(15);
/// Orders have been seen to take 40 s and still succeed.
const WRITE_TIMEOUT: Duration = Duration::from_secs(60);
const MOST_PAGES: u64 = 200;
const ACTIONS_PER_REQUEST: usize = 25;

/// The token itself has no flag, since a command line is no place for it.
#[derive(Clone, Debug, clap::Args)]
pub struct Access {
    /// A file that holds the Hetzner token, and may change [default: the variable HCLOUD_TOKEN]
    #[arg(long, env = "HCLOUD_TOKEN_FILE", value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Hetzner's API
    #[arg(long, env = "HCLOUD_ENDPOINT", default_value = "https://api.hetzner.cloud/v1", value_name = "URL")]
    endpoint: String,
}

#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    endpoint: String,
    token_file: Option<PathBuf>,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    token: SecretString,
    usage: ApiUsage,
}

impl Access {
    /// `None` if no token is given.
    pub fn connect(&self) -> Result<Option<Client>> {
        let token = match (&self.token_file, std::env::var("HCLOUD_TOKEN")) {
            (Some(path), _) => std::fs::read_to_string(path)
                .with_context(|| format!("cannot read the token file {}", path.display()))?,
            (None, Ok(token)) if !token.is_empty() => token,
            (None, _) => return Ok(None),
        };
        let token = cleaned(&token);
        let is_one_word =
            token.as_ref().is_some_and(|token| token.expose_secret().bytes().all(|byte| byte.is_ascii_graphic()));
        ensure!(is_one_word, "the Hetzner token is empty, or more than one word: give the token alone, as UTF-8");
        let http = reqwest::Client::builder().user_agent(concat!("muster/", env!("CARGO_PKG_VERSION"))).build()?;
        let state = Arc::new(Mutex::new(State { token: token.unwrap_or_default(), usage: ApiUsage::default() }));
        Ok(Some(Client {
            http,
            endpoint: self.endpoint.trim_end_matches('/').into(),
            token_file: self.token_file.clone(),
            state,
        }))
    }
}

fn cleaned(text: &str) -> Option<SecretString> {
    Some(text.trim_start_matches('\u{feff}').trim()).filter(|token| !token.is_empty()).map(SecretString::from)
}

impl Client {
    fn state(&self) -> std::sync::MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
    }

    /// A file that is missing or empty for a moment is being rotated, so the last token serves.
    fn reload_token(&self) {
        let fresh = self.token_file.as_ref().and_then(|path| cleaned(&std::fs::read_to_string(path).ok()?));
        let mut state = self.state();
        if let Some(fresh) = fresh.filter(|fresh| fresh.expose_secret() != state.token.expose_secret()) {
            state.token = fresh;
            state.usage.token_changes += 1;
        }
    }

    pub(super) fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let timeout = if method == Method::GET { READ_TIMEOUT } else { WRITE_TIMEOUT };
        self.reload_token();
        self.http
            .request(method, format!("{}/{path}", self.endpoint))
            .bearer_auth(self.state().token.expose_secret())
            .timeout(timeout)
    }

    pub(super) async fn send(&self, request: RequestBuilder) -> Result<Value, Fault> {
        self.send_for(request).await
    }

    async fn send_for<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T, Fault> {
        self.state().usage.requests += 1;
        let reply = self.exchange(request).await;
        if let Err(fault) = &reply {
            *self.state().usage.errors.entry(fault.code.clone()).or_default() += 1;
        }
        reply
    }

    async fn exchange<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T, Fault> {
        let no_answer =
            |error: reqwest::Error| Fault::unknown(format!("{:#}", anyhow::Error::new(error.without_url())));
        let response = request.send().await.map_err(no_answer)?;
        let left = response.headers().get("ratelimit-remaining").and_then(|left| left.to_str().ok()?.parse().ok());
        // Actions have a budget of their own.
        if left.is_some() && !response.url().path().contains("/actions") {
            self.state().usage.requests_left = left;
        }
        let (status, body) = (response.status(), response.bytes().await.map_err(no_answer)?);
        if !status.is_success() {
            return Err(Fault::from_reply(status.as_u16(), &body));
        }
        let body: &[u8] = if status == StatusCode::NO_CONTENT { b"null" } else { &body };
        // serde's message could quote a value.
        serde_json::from_slice(body).map_err(|_| Fault::unknown("its reply is no JSON object"))
    }

    /// `None` if there is no such resource.
    async fn one<T: DeserializeOwned>(&self, collection: &str, id: i64) -> Result<Option<T>, Fault> {
        match self.send(self.request(Method::GET, &format!("{collection}/{id}"))).await {
            Ok(reply) => decode(&reply[collection.trim_end_matches('s')]).map(Some),
            Err(fault) if fault.cause == Cause::NotFound => Ok(None),
            Err(fault) => Err(fault),
        }
    }

    pub(super) async fn all<T: DeserializeOwned>(
        &self,
        collection: &str,
        query: &[(&str, String)],
    ) -> Result<Vec<T>, Fault> {
        let (mut items, mut page) = (Vec::new(), 1);
        for _ in 0..MOST_PAGES {
            let request = self.request(Method::GET, collection).query(query).query(&[("page", page), ("per_page", 50)]);
            // Most of a server is its type's prices and its image, which are skipped and never built.
            let reply: BTreeMap<String, Box<RawValue>> = self.send_for(request).await?;
            let part = |name: &str| reply.get(name).map_or(RawValue::NULL, Box::as_ref);
            items.extend(decode::<Vec<T>>(part(collection))?);
            let meta: Value = decode(part("meta"))?;
            let Some(next) = meta["pagination"]["next_page"].as_u64() else { return Ok(items) };
            page = next;
        }
        Err(Fault::unknown(format!("the list of {collection} has more than {MOST_PAGES} pages")))
    }

    async fn find<T: DeserializeOwned>(
        &self,
        collection: &str,
        name: &NameOrId,
        query: &[(&str, String)],
    ) -> Result<Vec<T>, Fault> {
        match name.id() {
            Some(id) => Ok(self.one(collection, id).await?.into_iter().collect()),
            None => self.all(collection, &[&[("name", name.0.clone())], query].concat()).await,
        }
    }
}

fn selector(labels: &Labels) -> (&'static str, String) {
    ("label_selector", labels.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(","))
}

/// The error names the field but not its value, which could be a root password.
fn decode<'de, T: DeserializeOwned>(json: impl Deserializer<'de>) -> Result<T, Fault> {
    serde_path_to_error::deserialize(json)
        .map_err(|error| Fault::unknown(format!("its reply is unexpected at {}", error.path())))
}

impl Hetzner for Client {
    async fn catalog(&self) -> Result<Catalog, Fault> {
        let server_types = self.all("server_types", &[]).await?;
        Ok(Catalog {
            server_types,
            locations: self.all("locations", &[]).await?,
            pricing: decode(&self.send(self.request(Method::GET, "pricing")).await?["pricing"])?,
        })
    }

    async fn servers(&self, filter: Filter) -> Result<Vec<Server>, Fault> {
        let mut query = match filter {
            Filter::Named(name) => vec![("name", name)],
            Filter::Labelled(labels) => vec![selector(&labels)],
            Filter::Having(key) => vec![("label_selector", key.into())],
            Filter::All => Vec::new(),
        };
        query.push(("sort", "id".into()));
        let servers: Vec<replies::Server> = self.all("servers", &query).await?;
        Ok(servers.into_iter().map(Server::from).collect())
    }

    async fn server(&self, id: i64) -> Result<Option<Server>, Fault> {
        Ok(self.one::<replies::Server>("servers", id).await?.map(Server::from))
    }

    async fn look_up(&self, lookup: &Lookup) -> Result<Option<Found>, Fault> {
        let resources: Vec<replies::Resource> = match lookup {
            Lookup::SshKey(name) => self.find("ssh_keys", name, &[]).await?,
            Lookup::Network(name) => self.find("networks", name, &[]).await?,
            Lookup::Firewall(name) => self.find("firewalls", name, &[]).await?,
            Lookup::Image(name, arch) => {
                let usable = [
                    ("architecture", arch.hetzner_name().into()),
                    ("status", "available".into()),
                    ("include_deprecated", "true".into()),
                ];
                let mut images: Vec<replies::Resource> = if name.0.contains('=') {
                    self.all(
                        "images",
                        &[&[("label_selector", name.0.clone()), ("type", "snapshot".into())], &usable[..]].concat(),
                    )
                    .await?
                } else {
                    self.find("images", name, &usable).await?
                };
                images.retain(|image| image.architecture.as_deref() == Some(arch.hetzner_name()));
                images
            }
        };
        Ok(resources
            .into_iter()
            .max_by_key(|resource| (resource.deprecation.is_none(), resource.created, resource.id))
            .map(Found::from))
    }

    async fn server_setup(&self, server: &NameOrId) -> Result<Option<ServerSetup>, Fault> {
        let Some(server) = self.find::<replies::Server>("servers", server, &[]).await?.pop() else { return Ok(None) };
        Ok(Some(server.server_setup(self.all("ssh_keys", &[]).await?)))
    }

    async fn actions(&self, ids: &[i64]) -> Result<Vec<Action>, Fault> {
        let mut actions = Vec::new();
        for ids in ids.chunks(ACTIONS_PER_REQUEST) {
            let query: Vec<_> = ids.iter().map(|id| ("id", id)).collect();
            let reply = self.send(self.request(Method::GET, "actions").query(&query)).await?;
            actions.extend(decode::<Vec<replies::Action>>(&reply["actions"])?.into_iter().map(Action::from));
        }
        Ok(actions)
    }

    async fn create(&self, order: &Order, user_data: &SecretString) -> Result<Created, Fault> {
        let public_net = CreateServerRequestPublicNet {
            enable_ipv4: Some(order.public_ipv4),
            enable_ipv6: Some(order.public_ipv6),
            ..CreateServerRequestPublicNet::default()
        };
        // Hetzner refuses a firewall for a server without a public interface.
        let firewalls = order.firewalls.iter().filter(|_| order.public_ipv4 || order.public_ipv6);
        let request = CreateServerRequest {
            name: order.name.clone(),
            server_type: order.server_type.clone(),
            location: Some(order.location.clone()),
            image: order.image.to_string(),
            firewalls: Some(firewalls.map(|&firewall| CreateServerRequestFirewalls { firewall }).collect()),
            networks: Some(order.network.into_iter().collect()),
            public_net: Some(Box::new(public_net)),
            labels: Some(order.labels.clone().into_iter().collect()),
            user_data: Some(user_data.expose_secret().into()),
            start_after_create: Some(order.start),
            placement_group: order.placement_group,
            ..CreateServerRequest::default()
        };
        // Hetzner reads a string as a key's name, and the request model can hold nothing else.
        let mut request = json!(request);
        request["ssh_keys"] = json!(order.ssh_keys);
        Ok(decode::<replies::Created>(&self.send(self.request(Method::POST, "servers").json(&request)).await?)?.into())
    }

    async fn act(&self, id: i64, act: &Act, labels: &Labels) -> Result<Option<i64>, Fault> {
        let action = |name: &str| self.request(Method::POST, &format!("servers/{id}/actions/{name}"));
        let request = match act {
            Act::Attach(subnet) => {
                let to = AttachServerToNetworkRequest {
                    ip_range: Some(subnet.range.clone()),
                    ..AttachServerToNetworkRequest::new(subnet.network)
                };
                action("attach_to_network").json(&to)
            }
            Act::PowerOn => action("poweron"),
            Act::PowerOff => action("poweroff"),
            Act::Reset => action("reset"),
            Act::Relabel => {
                let change = ReplaceServerRequest { labels: Some(labels.clone().into_iter().collect()), name: None };
                self.request(Method::PUT, &format!("servers/{id}")).json(&change)
            }
            Act::Delete { .. } => self.request(Method::DELETE, &format!("servers/{id}")),
        };
        Ok(self.send(request).await?["action"]["id"].as_i64())
    }

    async fn groups(&self, labels: &Labels) -> Result<Vec<Group>, Fault> {
        self.all("placement_groups", &[selector(labels)]).await
    }

    async fn change_groups(&self, step: &GroupStep) -> Result<(), Fault> {
        let request = match step {
            GroupStep::Create { name, labels } => {
                let mut group =
                    CreatePlacementgroupRequest::new(name.clone(), create_placementgroup_request::Type::Spread);
                group.labels = Some(labels.clone().into_iter().collect());
                self.request(Method::POST, "placement_groups").json(&group)
            }
            GroupStep::Delete(id) => self.request(Method::DELETE, &format!("placement_groups/{id}")),
        };
        self.send(request).await.map(drop)
    }

    fn usage(&self) -> ApiUsage {
        self.reload_token();
        self.state().usage.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_that_served_one_request_counts_as_a_change_although_the_old_one_is_back() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let write = |token: &str| std::fs::write(&file, token).unwrap();
        write("first");
        let access = Access { token_file: Some(file.path().into()), endpoint: "http://127.0.0.1:1".into() };
        let client = access.connect().unwrap().unwrap();
        for same in ["first\r\n", ""] {
            write(same);
            assert_eq!(client.usage().token_changes, 0);
        }
        write("second");
        drop(client.request(Method::GET, "servers"));
        write("first");
        assert_eq!(client.usage().token_changes, 2);
    }
}
