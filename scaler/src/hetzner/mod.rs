//! All that Muster asks of Hetzner Cloud.

mod client;
mod fault;
mod replies;

pub use client::Access;
pub use fault::{Cause, Fault};
use muster_shared::resources::Labels;
use secrecy::SecretString;

use crate::{
    planner::Order,
    snapshot::{Catalog, Found, Lookup, Server},
};

pub trait Hetzner: Clone + Send + Sync + 'static {
    fn catalog(&self) -> impl Reply<Catalog>;
    fn servers(&self, filter: Filter) -> impl Reply<Vec<Server>>;
    fn server(&self, id: i64) -> impl Reply<Option<Server>>;
    fn look_up(&self, lookup: &Lookup) -> impl Reply<Option<Found>>;
    fn actions(&self, ids: &[i64]) -> impl Reply<Vec<Action>>;
    fn create(&self, order: &Order, user_data: &SecretString) -> impl Reply<Created>;
    fn power(&self, id: i64, switch: Switch) -> impl Reply<()>;
    fn delete(&self, id: i64) -> impl Reply<()>;
    fn standing(&self) -> Standing;
}

pub trait Reply<T>: Future<Output = Result<T, Fault>> + Send {}
impl<T, F: Future<Output = Result<T, Fault>> + Send> Reply<T> for F {}

pub enum Filter {
    Labelled(Labels),
    Named(String),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Switch {
    Off,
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

/// How Muster stands with the API.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Standing {
    /// What the last reply said was left of the project's hourly requests.
    pub requests_left: Option<u32>,
    /// Changes when the token does, and does not give it away.
    pub token_mark: String,
}
