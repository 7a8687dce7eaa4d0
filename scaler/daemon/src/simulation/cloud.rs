//! A Hetzner project in memory, which misbehaves on request and judges every change that is made to it.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard},
};

use fastrand::Rng;
use jiff::Timestamp;
use muster_shared::{
    keys,
    resources::Labels,
    values::{NameOrId, Period},
};
use secrecy::SecretString;
use serde_json::json;

use crate::{
    hetzner::{Action, Created, Fault, Filter, Hetzner, Standing, Surroundings},
    planner::{Act, GroupStep, Order},
    snapshot::{Catalog, Found, Group, Lookup, Power, Server},
};

pub const SUBNET: &str = "10.0.1.0/24";

#[derive(Clone)]
pub struct Cloud(Arc<Mutex<State>>);

pub struct State {
    pub now: Timestamp,
    pub random: Rng,
    /// The chance that any one thing goes wrong.
    pub trouble: f64,
    pub catalog: Catalog,
    pub servers: BTreeMap<i64, Metal>,
    pub groups: Vec<Group>,
    pub sold_out: Vec<String>,
    /// Every act that was carried out, with the server as it was.
    pub acts: Vec<(Metal, Act)>,
    failed_actions: Vec<i64>,
    last_id: i64,
}

#[derive(Clone, Debug)]
pub struct Metal {
    pub server: Server,
    /// When its agent will register its Node. `None` if it never will, or has.
    pub joins_at: Option<Timestamp>,
    pub hung: bool,
}

fn error(status: u16, code: &str) -> Fault {
    Fault::from_reply(status, json!({"error": {"code": code, "message": ""}}).to_string().as_bytes())
}

impl Cloud {
    pub fn new(seed: u64, now: Timestamp, catalog: Catalog) -> Self {
        let (servers, groups, sold_out, acts, failed_actions) = Default::default();
        let random = Rng::with_seed(seed);
        Self(Arc::new(Mutex::new(State {
            now,
            random,
            trouble: 0.0,
            catalog,
            servers,
            groups,
            sold_out,
            acts,
            failed_actions,
            last_id: 0,
        })))
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    /// A request can fail before it is carried out, or lose its reply afterwards.
    fn request<T>(&self, serve: impl FnOnce(&mut State) -> Result<T, Fault>) -> Result<T, Fault> {
        let mut state = self.state();
        if state.goes_wrong() {
            let (status, code) =
                [(429, "rate_limit_exceeded"), (503, "unavailable"), (423, "locked")][state.random.usize(..3)];
            return Err(error(status, code));
        }
        let reply = serve(&mut state);
        if state.goes_wrong() { Err(Fault::unknown("the reply was lost")) } else { reply }
    }
}

impl State {
    fn goes_wrong(&mut self) -> bool {
        self.random.f64() < self.trouble
    }

    fn next_id(&mut self) -> i64 {
        self.last_id += 1;
        self.last_id
    }

    pub fn add(&mut self, name: &str, server_type: &str, location: &str, labels: Labels) -> &mut Metal {
        let id = self.next_id();
        let server = Server {
            id,
            name: name.into(),
            power: Power::On,
            created: self.now,
            labels,
            server_type: server_type.into(),
            location: location.into(),
            public_ipv4: true,
            private_address: None,
            delete_protected: false,
        };
        self.servers.entry(id).or_insert(Metal { server, joins_at: None, hung: false })
    }

    fn create(&mut self, order: &Order) -> Result<Created, Fault> {
        if self.servers.values().any(|metal| metal.server.name == order.name) {
            return Err(error(409, "uniqueness_error"));
        }
        if self.sold_out.contains(&order.location) {
            return Err(error(412, "resource_unavailable"));
        }
        let group = order.placement_group.map(|id| self.groups.iter().position(|group| group.id == id));
        let group = group.map(|found| found.ok_or_else(|| error(404, "not_found"))).transpose()?;
        let (action, fails, never_boots) = (self.next_id(), self.goes_wrong(), self.goes_wrong());
        self.failed_actions.extend(fails.then_some(action));
        let joins_at = Period::seconds(self.random.u64(10..90)).after(self.now);
        let metal = self.add(&order.name, &order.server_type, &order.location, order.labels.clone());
        metal.joins_at = (!fails && !never_boots).then_some(joins_at);
        metal.server.power = if order.start && !fails { Power::On } else { Power::Off };
        let reply = Server { power: Power::Changing, ..metal.server.clone() };
        metal.server.private_address = order.network.filter(|_| !fails).map(|_| "10.0.0.9".into());
        group.into_iter().for_each(|group| self.groups[group].servers.push(reply.id));
        Ok(Created { server: reply, actions: vec![action] })
    }

    pub fn remove(&mut self, id: i64) {
        self.servers.remove(&id);
        self.groups.iter_mut().for_each(|group| group.servers.retain(|server| *server != id));
    }

    fn act(&mut self, id: i64, act: &Act, labels: &Labels) -> Result<Option<i64>, Fault> {
        let cures = self.random.bool();
        let metal = self.servers.get_mut(&id).ok_or_else(|| error(404, "not_found"))?;
        self.acts.push((metal.clone(), act.clone()));
        match act {
            Act::Attach(_) => metal.server.private_address = Some("10.0.1.9".into()),
            Act::PowerOn => metal.server.power = Power::On,
            Act::PowerOff => metal.server.power = Power::Off,
            Act::Reset => metal.hung &= !cures,
            Act::Relabel => metal.server.labels = labels.clone(),
            Act::Delete { .. } => self.remove(id),
        }
        Ok(Some(self.next_id()))
    }
}

impl Hetzner for Cloud {
    async fn catalog(&self) -> Result<Catalog, Fault> {
        self.request(|state| Ok(state.catalog.clone()))
    }

    async fn servers(&self, filter: Filter) -> Result<Vec<Server>, Fault> {
        self.request(|state| {
            let mut servers: Vec<_> = state.servers.values().map(|metal| metal.server.clone()).collect();
            servers.retain(|server| match &filter {
                Filter::Having(key) => server.labels.contains_key(*key),
                Filter::Named(name) => server.name == *name,
                // Paging can hide a row.
                Filter::Labelled(labels) => {
                    labels.iter().all(|(key, value)| server.labels.get(key) == Some(value)) && !state.goes_wrong()
                }
            });
            Ok(servers)
        })
    }

    async fn server(&self, id: i64) -> Result<Option<Server>, Fault> {
        self.request(|state| Ok(state.servers.get(&id).map(|metal| metal.server.clone())))
    }

    async fn look_up(&self, _: &Lookup) -> Result<Option<Found>, Fault> {
        self.request(|_| Ok(Some(Found { id: 1, subnets: vec![SUBNET.into()], ..Found::default() })))
    }

    async fn surroundings(&self, _: &NameOrId) -> Result<Option<Surroundings>, Fault> {
        self.request(|_| Ok(None))
    }

    async fn actions(&self, ids: &[i64]) -> Result<Vec<Action>, Fault> {
        let outcome =
            |state: &State, id| if state.failed_actions.contains(&id) { Err("it failed".into()) } else { Ok(()) };
        self.request(|state| Ok(ids.iter().map(|&id| Action { id, outcome: Some(outcome(state, id)) }).collect()))
    }

    async fn create(&self, order: &Order, _: &SecretString) -> Result<Created, Fault> {
        self.request(|state| state.create(order))
    }

    async fn act(&self, id: i64, act: &Act, labels: &Labels) -> Result<Option<i64>, Fault> {
        self.request(|state| state.act(id, act, labels))
    }

    async fn groups(&self, _: &Labels) -> Result<Vec<Group>, Fault> {
        self.request(|state| Ok(state.groups.clone()))
    }

    async fn change_groups(&self, step: &GroupStep) -> Result<(), Fault> {
        self.request(|state| {
            match step {
                GroupStep::Create { name, .. } if state.groups.iter().any(|group| group.name == *name) => {
                    return Err(error(409, "uniqueness_error"));
                }
                GroupStep::Create { name, labels } => {
                    assert!(labels.contains_key(keys::CLUSTER_UID));
                    let group =
                        Group { id: state.next_id(), name: name.clone(), labels: labels.clone(), servers: Vec::new() };
                    state.groups.push(group);
                }
                GroupStep::Delete(id) => state.groups.retain(|group| group.id != *id),
            }
            Ok(())
        })
    }

    fn standing(&self) -> Standing {
        Standing::default()
    }
}
