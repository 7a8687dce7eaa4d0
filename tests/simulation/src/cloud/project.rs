//! The servers and placement groups, and what Hetzner refuses to do with them.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use muster_shared::resources::Labels;

use super::{
    catalog,
    operation::{Act, Call, Error, Fault, Operation, Restriction},
};
use crate::clock::{self, seconds};

/// The id of the project's one network.
pub const NETWORK: i64 = 1;
pub const SUBNETS: [&str; 2] = ["10.0.0.0/24", "10.0.1.0/24"];
const NETWORK_HOLDS: usize = 100;
const GROUP_HOLDS: usize = 10;
const CREATION_TAKES: Duration = seconds(8);

#[derive(Default)]
pub struct Project {
    pub servers: BTreeMap<i64, Server>,
    /// As they were at their end.
    pub deleted: Vec<Server>,
    pub groups: Vec<Group>,
    /// By type and location: how many more can be had, where that is limited.
    pub stock: BTreeMap<(String, String), usize>,
    /// Types and locations that the catalog shows as unavailable, rightly or not.
    pub shown_unavailable: Vec<(String, String)>,
    /// What the answers say is left of the hourly requests, if it is little.
    pub requests_left: Option<u32>,
    /// Servers that the API does not show, as when they were moved to another project.
    pub hidden: Vec<i64>,
    /// The id of its only SSH key.
    pub ssh_key: i64,
    /// Whether that has been deleted.
    pub lacks_ssh_key: bool,
    /// One of [`SUBNETS`] that has yet to be made.
    pub missing_subnet: Option<&'static str>,
    /// Whether the scaler's token is for another project, which is empty.
    pub has_other_token: bool,
    /// How often the scaler's client has found that changed.
    pub(crate) token_changes: u64,
    pub restriction: Option<Restriction>,
    pub ledger: Vec<Call>,
    pub(crate) faults: Option<FaultRule>,
    /// By id: when each ends, and whether it succeeds.
    pub(crate) actions: BTreeMap<i64, (Timestamp, bool)>,
    /// The actions that fail at their first step.
    pub(crate) failed_creations: Vec<i64>,
    /// Servers that go by themselves when their creation ends.
    pub(crate) vanishing: Vec<i64>,
    last_id: i64,
}

type FaultRule = Box<dyn FnMut(&Operation) -> Option<Fault> + Send>;

#[derive(Clone, Debug, Default)]
pub struct Server {
    pub id: i64,
    pub name: String,
    pub server_type: String,
    pub location: String,
    pub labels: Labels,
    pub created: Timestamp,
    /// It is being created until then.
    pub locked_until: Timestamp,
    pub is_on: bool,
    /// Set while it is off because Muster asked for that, or has not yet started it.
    pub is_off_on_request: bool,
    pub is_protected: bool,
    /// How often it has been started or reset.
    pub boots: u32,
    pub private_address: Option<String>,
    pub group: Option<i64>,
    pub user_data: String,
}

#[derive(Clone, Debug)]
pub struct Group {
    pub id: i64,
    pub name: String,
    pub labels: Labels,
}

#[derive(Clone, Default)]
pub struct NewServer {
    pub name: String,
    pub server_type: String,
    pub location: String,
    pub labels: Labels,
    pub user_data: String,
    pub has_network: bool,
    pub starts: bool,
    pub group: Option<i64>,
}

impl Server {
    pub fn is_locked(&self) -> bool {
        clock::now() < self.locked_until
    }

    pub fn cents(&self) -> u64 {
        catalog::cents(&self.server_type, &self.location).unwrap()
    }
}

impl Project {
    fn next_id(&mut self) -> i64 {
        self.last_id += 1;
        self.last_id
    }

    pub fn named(&mut self, name: &str) -> &mut Server {
        self.servers.values_mut().find(|server| server.name == name).unwrap_or_else(|| panic!("no server {name}"))
    }

    pub(crate) fn fault_for(&mut self, operation: &Operation) -> Option<Fault> {
        let refusal = self.restriction.and_then(|restriction| restriction.refusal(operation));
        refusal.map(Fault::Refuse).or_else(|| self.faults.as_mut()?(operation))
    }

    /// Whether it is the other project's. The real client, too, reads its file for each request.
    pub(crate) fn read_token(&mut self) -> bool {
        let was_other = self.token_changes % 2 == 1;
        self.token_changes += u64::from(was_other != self.has_other_token);
        self.has_other_token
    }

    pub(crate) fn drop_vanished(&mut self) {
        self.servers.retain(|id, server| server.is_locked() || !self.vanishing.contains(id));
    }

    pub fn members_of(&self, group: i64) -> Vec<i64> {
        self.servers.values().filter(|server| server.group == Some(group)).map(|server| server.id).collect()
    }

    pub fn in_network(&self) -> Vec<i64> {
        self.servers.values().filter(|server| server.private_address.is_some()).map(|server| server.id).collect()
    }

    pub fn set_stock(&mut self, server_type: &str, location: &str, left: usize) {
        self.stock.insert((server_type.into(), location.into()), left);
    }

    /// Adds a running server in the network, as a person would.
    pub fn add_server(&mut self, name: &str, labels: Labels) -> i64 {
        let (server_type, location) = ("cx23".into(), "fsn1".into());
        let new = NewServer { name: name.into(), server_type, location, labels, ..NewServer::default() };
        self.create(NewServer { has_network: true, starts: true, ..new }, true).unwrap().0.id
    }

    /// Returns the server, and the action that finishes it.
    pub(crate) fn create(&mut self, new: NewServer, succeeds: bool) -> Result<(Server, i64), Error> {
        self.check_order(&new)?;
        let address = if new.has_network { Some(self.free_address(SUBNETS[0])?) } else { None };
        if let Some(left) = self.stock.get_mut(&(new.server_type.clone(), new.location.clone())) {
            *left = left.checked_sub(1).ok_or(Error::SOLD_OUT)?;
        }
        let NewServer { name, server_type, location, labels, user_data, starts, group, .. } = new;
        let (id, created, is_on) = (self.next_id(), clock::now(), starts && succeeds);
        let server = Server {
            id,
            name,
            server_type,
            location,
            labels,
            created,
            locked_until: created + CREATION_TAKES,
            is_on,
            is_off_on_request: !is_on,
            is_protected: false,
            boots: is_on.into(),
            private_address: address.filter(|_| succeeds),
            group,
            user_data,
        };
        self.servers.insert(id, server.clone());
        Ok((server, self.start_action(CREATION_TAKES, succeeds)))
    }

    fn check_order(&self, new: &NewServer) -> Result<(), Error> {
        if self.servers.values().any(|server| server.name == new.name) {
            return Err(Error::NAME_TAKEN);
        }
        catalog::cents(&new.server_type, &new.location).ok_or(Error::UNSUPPORTED_LOCATION)?;
        match new.group {
            Some(id) if self.groups.iter().all(|group| group.id != id) => {
                Err(Error::new(404, "not_found", "placement group not found"))
            }
            Some(id) if self.members_of(id).len() >= GROUP_HOLDS => {
                Err(Error::new(422, "service_error", "placement group contains already 10 servers"))
            }
            _ => Ok(()),
        }
    }

    fn free_address(&self, subnet: &str) -> Result<String, Error> {
        if self.in_network().len() >= NETWORK_HOLDS {
            return Err(Error::new(403, "resource_limit_exceeded", "the network has too many servers"));
        }
        if !SUBNETS.contains(&subnet) || self.missing_subnet == Some(subnet) {
            return Err(Error::new(422, "invalid_input", "ip_range is no subnet of the network"));
        }
        let mut addresses = (2..255).map(|last| subnet.replace("0/24", &last.to_string()));
        let is_free = |address: &String| self.servers.values().all(|it| it.private_address.as_ref() != Some(address));
        Ok(addresses.find(is_free).unwrap())
    }

    fn start_action(&mut self, takes: Duration, succeeds: bool) -> i64 {
        let id = self.next_id();
        self.actions.insert(id, (clock::now() + takes, succeeds));
        id
    }

    /// Returns the action, if the act has one. `subnet` and `labels` are for the acts that need them.
    pub(crate) fn act(&mut self, id: i64, act: Act, subnet: &str, labels: Labels) -> Result<Option<i64>, Error> {
        let address = if act == Act::Attach { Some(self.free_address(subnet)?) } else { None };
        let server = self.servers.get_mut(&id).filter(|_| !self.hidden.contains(&id)).ok_or(Error::NOT_FOUND)?;
        match act {
            Act::Relabel => {
                server.labels = labels;
                return Ok(None);
            }
            _ if server.is_locked() => return Err(Error::LOCKED),
            Act::Attach if server.private_address.is_some() => {
                return Err(Error::new(409, "server_already_attached", "server is already attached to the network"));
            }
            Act::Attach => server.private_address = address,
            Act::PowerOn if server.is_on => {}
            Act::PowerOn | Act::Reset => {
                server.is_on = true;
                server.is_off_on_request = false;
                server.boots += 1;
            }
            Act::PowerOff => {
                server.is_on = false;
                server.is_off_on_request = true;
            }
            Act::Delete if server.is_protected => {
                return Err(Error::new(423, "protected", "server deletion is protected"));
            }
            Act::Delete => self.deleted.extend(self.servers.remove(&id)),
        }
        Ok(Some(self.start_action(seconds(1), true)))
    }

    pub fn create_group(&mut self, name: &str, labels: Labels) -> Result<(), Error> {
        if self.groups.iter().any(|group| group.name == name) {
            return Err(Error::NAME_TAKEN);
        }
        let group = Group { id: self.next_id(), name: name.into(), labels };
        self.groups.push(group);
        Ok(())
    }

    pub(crate) fn delete_group(&mut self, id: i64) -> Result<(), Error> {
        let index = self.groups.iter().position(|group| group.id == id).ok_or(Error::NOT_FOUND)?;
        self.groups.remove(index);
        self.servers.values_mut().for_each(|server| server.group = server.group.filter(|own| *own != id));
        Ok(())
    }
}
