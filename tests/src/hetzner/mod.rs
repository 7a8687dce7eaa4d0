//! A simulated Hetzner Cloud API, served over HTTP.
//!
//! Its replies differ from Hetzner's OpenAPI file of 2026-07-08 in three known ways:
//!
//! - Images and server types lack `deprecated`, which Hetzner has since removed.
//! - `/pricing` lacks the products that Muster does not buy, such as volumes and load balancers.
//! - The reply to a create lacks `private_net`, since the network is attached afterwards.

mod actions;
mod budget;
mod catalog;
mod create;
mod network;
mod network_routes;
mod project;
mod render;
mod routes;
mod selector;
mod server;
mod wire;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use axum::body::Bytes;
use axum::extract::{Query, State};
use axum::http::{HeaderMap, Method, Uri};
use axum::response::{IntoResponse, Response};
use serde_json::Value;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use crate::json::random_hex;
use crate::process::{Task, lock};
pub use catalog::{CATALOG, Catalog, LOCATIONS, Location, Price};
pub use network_routes::Route;
pub use project::Project;
pub use server::{Attachment, Power, Server, Status};
use wire::Answer;
pub use wire::{Call, Reply};

/// What goes wrong with one request.
#[derive(Clone, Debug)]
pub enum Fault {
    /// It is not carried out, and gets this answer.
    Refuse(Reply),
    /// It is carried out, but gets this answer.
    Misreport(Reply),
    /// It is carried out at once and answered late.
    Delay(Duration),
    /// It is accepted, and then its action with this command fails, as do the ones after it.
    FailAction { command: &'static str, code: &'static str },
}

type Hook = Box<dyn FnMut(&Call) -> Option<Fault> + Send>;

struct Simulation {
    project: Mutex<Project>,
    hooks: Mutex<Vec<Hook>>,
}

#[derive(Clone)]
pub struct Hetzner {
    endpoint: String,
    simulation: Arc<Simulation>,
    _tasks: Arc<[Task; 2]>,
}

impl Hetzner {
    /// Serves an empty project. Whoever holds the receiver plays the machines.
    pub async fn start() -> Result<(Self, UnboundedReceiver<(Power, Server)>)> {
        let (power, machines) = unbounded_channel();
        let simulation = Arc::new(Simulation { project: Mutex::new(Project::new(power)), hooks: Mutex::default() });
        let (url, http) =
            crate::net::serve(axum::Router::new().fallback(handle).with_state(Arc::clone(&simulation))).await?;
        let shared = Arc::clone(&simulation);
        let clock = Task::spawn(async move {
            loop {
                tokio::time::sleep(Duration::from_millis(50)).await;
                lock(&shared.project).advance();
            }
        });
        Ok((Self { endpoint: format!("{url}/v1"), simulation, _tasks: Arc::new([http, clock]) }, machines))
    }

    pub fn endpoint(&self) -> &str {
        &self.endpoint
    }

    /// Reads or changes the project directly, unseen by the ledger.
    pub fn with<T>(&self, work: impl FnOnce(&mut Project) -> T) -> T {
        work(&mut lock(&self.simulation.project))
    }

    /// Shows `hook` every request from now on. The first hook to name a fault wins.
    pub fn inject(&self, hook: impl FnMut(&Call) -> Option<Fault> + Send + 'static) {
        lock(&self.simulation.hooks).push(Box::new(hook));
    }

    /// Makes `hook` the only one, with no request slipping through in between.
    pub fn replace_faults(&self, hook: impl FnMut(&Call) -> Option<Fault> + Send + 'static) {
        *lock(&self.simulation.hooks) = vec![Box::new(hook)];
    }

    pub fn clear_faults(&self) {
        lock(&self.simulation.hooks).clear();
    }

    pub fn token(&self) -> String {
        self.with(|project| project.token.clone())
    }

    pub fn servers(&self) -> Vec<Server> {
        self.with(|project| project.servers.values().cloned().collect())
    }

    pub fn server(&self, name: &str) -> Option<Server> {
        self.with(|project| project.servers.values().find(|server| server.name == name).cloned())
    }

    pub fn server_by_id(&self, id: u64) -> Option<Server> {
        self.with(|project| project.servers.get(&id).cloned())
    }

    pub fn deleted(&self) -> Vec<Server> {
        self.with(|project| project.deleted.clone())
    }

    pub fn ledger(&self) -> Vec<Call> {
        self.with(|project| project.ledger.clone())
    }

    /// Powers a server on or off, resets it or deletes it, as a person would in the console.
    pub fn switch(&self, name: &str, power: Power) {
        self.with(|project| {
            let id = project.server_mut(name).id;
            project.switch(id, power);
        });
    }

    /// Makes a server look as if it had been created so long ago.
    pub fn set_age(&self, name: &str, age: Duration) {
        self.with(|project| project.server_mut(name).created = jiff::Timestamp::now() - age);
    }
}

async fn handle(
    State(simulation): State<Arc<Simulation>>,
    Query(query): Query<Vec<(String, String)>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let Some(path) = uri.path().strip_prefix("/v1") else { return Reply::not_found("endpoint").into_response() };
    let parsed = if body.is_empty() { Some(Value::Null) } else { serde_json::from_slice(&body).ok() };
    let (at, body) = (jiff::Timestamp::now(), parsed.clone().unwrap_or_default());
    let call = Call { at, method: method.to_string(), path: path.to_owned(), query, body, status: 0 };
    let token = headers.get("authorization").and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
    let fault = lock(&simulation.hooks).iter_mut().find_map(|hook| hook(&call));

    let (reply, limits) = {
        let mut project = lock(&simulation.project);
        let admitted = project.admit_call(&call, token.unwrap_or_default(), parsed.is_some());
        let reply = admitted.and_then(|()| project.carry_out(&call, fault.as_ref())).unwrap_or_else(|refusal| refusal);
        let limits = project.budget_for(&call).headers();
        project.ledger.push(Call { status: reply.status, ..call });
        (reply, limits)
    };
    if let Some(Fault::Delay(delay)) = fault {
        tokio::time::sleep(delay).await;
    }
    (limits, [("x-correlation-id", random_hex(16))], reply).into_response()
}

impl Project {
    fn budget_for(&mut self, call: &Call) -> &mut budget::Budget {
        if call.path.contains("/actions") { &mut self.action_budget } else { &mut self.budget }
    }

    fn admit_call(&mut self, call: &Call, token: &str, is_json: bool) -> Result<(), Reply> {
        if token != self.token && token != self.read_only_token {
            return Err(Reply::error(401, "unauthorized", "unable to authenticate").with_details(Value::Null));
        }
        self.budget_for(call).spend().map_err(|message| Reply::error(429, "rate_limit_exceeded", &message))?;
        if token != self.token && call.method != "GET" {
            return Err(Reply::error(403, "forbidden", "insufficient permissions"));
        }
        if is_json { Ok(()) } else { Err(Reply::error(400, "json_error", "invalid JSON")) }
    }

    fn carry_out(&mut self, call: &Call, fault: Option<&Fault>) -> Answer {
        if let Some(Fault::Refuse(reply)) = fault {
            return Err(reply.clone());
        }
        let first_action = self.actions.len();
        let answer = self.route(call);
        match fault {
            Some(Fault::Misreport(reply)) => return Err(reply.clone()),
            Some(Fault::FailAction { command, code }) => self.doom(first_action, command, code),
            _ => {}
        }
        answer
    }
}
