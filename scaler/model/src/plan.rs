//! What the planner decided, so complete that the executor has nothing left to choose.

use std::{collections::BTreeMap, net::Ipv4Addr};

use jiff::Timestamp;
use muster_shared::{
    keys,
    resources::{Labels, Machine, MachineSpec, NodePoolStatus, RemovalReason, Subnet, Taint},
    values::Money,
};
use serde::Serialize;

use super::reasons::{KeepReason, WaitReason, Why};
use crate::{Arch, Owner, Power, Server};

/// Serialises as `muster plan -o json` prints it.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    pub create: Vec<Create>,
    pub remove: Vec<Remove>,
    pub keep: Vec<Keep>,
    pub unplaceable: Vec<Waiting>,
    pub warnings: Vec<String>,
    pub monthly_cost: CostChange,
    /// Where each waiting pod is expected to go, in an order in which the scheduler accepts them.
    #[serde(skip)]
    pub placements: Vec<Placement>,
    /// Waiting pods for which there is room, or soon will be.
    #[serde(skip)]
    pub provided_for: Vec<Waiting>,
    /// By machine. Each list is carried out in order, and stops at the first failure.
    #[serde(skip)]
    pub steps: BTreeMap<String, Vec<Step>>,
    /// By pool.
    #[serde(skip)]
    pub pool_steps: BTreeMap<String, PoolStep>,
    #[serde(skip)]
    pub group_step: Option<GroupStep>,
    /// New Machines, by name, for live servers that have lost theirs.
    #[serde(skip)]
    pub reclaim: Vec<(String, MachineSpec)>,
    /// When the plan could next change through time alone.
    #[serde(skip)]
    pub next_look: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Create {
    pub pool: String,
    pub server_type: String,
    pub location: String,
    pub monthly_cost: Money,
    pub pods: Vec<String>,
    pub reason: CreateReason,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub member: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub replaces: Vec<String>,
    #[serde(skip)]
    pub name: String,
    #[serde(skip)]
    pub spec: MachineSpec,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum CreateReason {
    Pods,
    Member,
    Min,
    Spare,
    Replacement,
    Verification,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Remove {
    pub machine: String,
    #[serde(flatten)]
    pub why: Why<RemovalReason>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Keep {
    pub machine: String,
    #[serde(flatten)]
    pub why: Why<KeepReason>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Waiting {
    pub pod: String,
    #[serde(flatten)]
    pub why: Why<WaitReason>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct CostChange {
    pub before: Money,
    pub after: Money,
    pub currency: String,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Placement {
    pub pod: String,
    #[serde(flatten)]
    pub on: Target,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Target {
    Node(String),
    /// An index into [`Plan::create`].
    Create(usize),
}

/// One thing to do about one machine.
#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// Fails if the Machine has changed since the snapshot.
    Save(Box<MachineSpec>),
    /// Mints a ticket and orders the server.
    Order(Box<Order>),
    RevokeTickets,
    EditNode(NodeEdit),
    /// One round of draining, for a node whose agent does not do it.
    Evict,
    Uncordon,
    /// Asks the API server afresh, and fails if a pod has still to leave.
    ConfirmEmpty,
    /// Reads the server afresh, and acts only if that is still right.
    Act(i64, Act),
    DeleteNode,
    DeleteMachine,
}

/// Something to do to a server.
#[derive(Clone, Debug, PartialEq)]
pub enum Act {
    Attach(Subnet),
    PowerOn,
    PowerOff,
    Reset,
    /// Puts this Machine's UID on a server that has lost its own.
    Relabel,
    Delete {
        even_if_off: bool,
    },
}

impl Act {
    /// The listing may be a minute old, so this is asked again of the server as it is at the last moment.
    pub fn suits(&self, server: &Server, owner: &Owner, machine: &Machine) -> bool {
        let reclaimed_from = machine.spec.server.as_ref().and_then(|purchase| purchase.reclaimed_from.as_ref());
        let is_reclaimed = reclaimed_from.is_some() && server.labels.get(keys::MACHINE_UID) == reclaimed_from;
        match self {
            Self::Relabel => owner.has(server) && is_reclaimed,
            _ if !owner.bought(server, machine) => false,
            Self::Attach(_) => server.private_address.is_none(),
            Self::PowerOn => server.power == Power::Off,
            Self::PowerOff | Self::Reset => server.power == Power::On,
            Self::Delete { even_if_off } => !server.delete_protected && (*even_if_off || server.power == Power::On),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum GroupStep {
    Create { name: String, labels: Labels },
    Delete(i64),
}

/// A create request, but for the ticket.
#[derive(Clone, Debug, PartialEq)]
pub struct Order {
    pub server_url: String,
    pub other_server_urls: Vec<String>,
    pub name: String,
    pub server_type: String,
    pub location: String,
    pub arch: Arch,
    pub image: i64,
    pub ssh_keys: Vec<i64>,
    pub firewalls: Vec<i64>,
    pub network: Option<i64>,
    /// False for a server that is attached to its subnet first.
    pub start: bool,
    pub placement_group: Option<i64>,
    /// Set for a server that reaches the internet through its private network.
    pub gateway: Option<Ipv4Addr>,
    pub public_ipv4: bool,
    pub public_ipv6: bool,
    pub labels: Labels,
}

/// Changes that leave everybody else's labels and taints alone.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeEdit {
    /// `None` removes the label.
    pub labels: BTreeMap<String, Option<String>>,
    pub add_taints: Vec<Taint>,
    pub remove_taints: Vec<Taint>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum PoolStep {
    /// Adds the finalizer that keeps a deleted pool until its servers are gone.
    Hold,
    Release,
    Report(Box<NodePoolStatus>),
}

impl NodeEdit {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn apply_to(&self, labels: &mut Labels, taints: &mut Vec<Taint>) {
        for (key, value) in &self.labels {
            match value {
                Some(value) => labels.insert(key.clone(), value.clone()),
                None => labels.remove(key),
            };
        }
        taints.retain(|taint| !self.displaces(taint));
        taints.extend_from_slice(&self.add_taints);
    }

    /// Whether a taint that the Node has is removed, or gets a new value.
    pub fn displaces(&self, taint: &Taint) -> bool {
        self.remove_taints.iter().chain(&self.add_taints).any(|other| other.same_slot(taint))
    }
}
