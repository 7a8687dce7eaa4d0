//! All that Muster asks of Hetzner Cloud.

mod client;
mod fault;
mod inspection;
mod replies;

use std::collections::BTreeMap;

pub use client::{Access, Client};
pub use fault::{Cause, Fault, Subject};
use muster_shared::{resources::Labels, values::NameOrId};
use secrecy::SecretString;

use crate::{
    planner::{Act, GroupStep, Order},
    snapshot::{Catalog, Found, Group, Lookup, Server},
};

pub const NO_TOKEN: &str = "there is no Hetzner token: set HCLOUD_TOKEN or HCLOUD_TOKEN_FILE";

pub trait Hetzner: Clone + Send + Sync + 'static {
    fn catalog(&self) -> impl Reply<Catalog>;
    fn servers(&self, filter: Filter) -> impl Reply<Vec<Server>>;
    fn server(&self, id: i64) -> impl Reply<Option<Server>>;
    fn look_up(&self, lookup: &Lookup) -> impl Reply<Option<Found>>;
    fn surroundings(&self, server: &NameOrId) -> impl Reply<Option<Surroundings>>;
    fn actions(&self, ids: &[i64]) -> impl Reply<Vec<Action>>;
    fn create(&self, order: &Order, user_data: &SecretString) -> impl Reply<Created>;
    /// Returns the action that does it, if that takes time. `labels` are for [`Act::Relabel`].
    fn act(&self, id: i64, act: &Act, labels: &Labels) -> impl Reply<Option<i64>>;
    fn groups(&self, labels: &Labels) -> impl Reply<Vec<Group>>;
    fn change_groups(&self, step: &GroupStep) -> impl Reply<()>;
    fn standing(&self) -> Standing;
}

pub trait Reply<T>: Future<Output = Result<T, Fault>> + Send {}
impl<T, F: Future<Output = Result<T, Fault>> + Send> Reply<T> for F {}

pub enum Filter {
    Labelled(Labels),
    /// Those with this label, whatever its value.
    Having(&'static str),
    Named(String),
}

#[derive(Clone, Debug)]
pub struct Created {
    pub server: Server,
    /// Any of them can still fail.
    pub actions: Vec<i64>,
}

#[derive(Clone, Debug)]
pub struct Action {
    pub id: i64,
    /// `None` while it runs.
    pub outcome: Option<Result<(), String>>,
}

/// What one server is attached to, and the project's SSH keys, since Hetzner does not say which a server got.
#[derive(Clone, Debug, Default)]
pub struct Surroundings {
    pub server_name: String,
    /// With the server's address in each.
    pub networks: Vec<(i64, String)>,
    pub firewalls: Vec<i64>,
    pub ssh_keys: Vec<(i64, String)>,
}

/// How Muster stands with the API.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Standing {
    /// What the last reply said was left of the project's hourly requests.
    pub requests_left: Option<u32>,
    pub requests: u64,
    /// By Hetzner's code.
    pub errors: BTreeMap<String, u64>,
    /// Changes when the token does, and does not give it away.
    pub token_mark: String,
}
