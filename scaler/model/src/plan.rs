//! The decisions and the next steps together, so complete that the executor has nothing left to choose.

use std::collections::BTreeMap;

use jiff::Timestamp;
use muster_shared::{
    drain::CordonCause,
    resources::{MachineSpec, NodePoolStatus, RemovalReason, Subnet},
};
use serde::Serialize;

use crate::{
    costs::ServerRecord,
    decisions::{CostChange, Create, Placement, PodMove, Saving, Waiting},
    machines::NodeEdit,
    reasons::{KeepReason, Why},
};

/// Serialises as `muster plan -o json` prints it.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    pub create: Vec<Create>,
    pub remove: Vec<Remove>,
    pub moves: Vec<PodMove>,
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
    /// One that has yet to be begun.
    #[serde(skip)]
    pub saving: Option<Saving>,
    /// By machine. Each list is carried out in order, and stops at the first failure.
    #[serde(skip)]
    pub steps: BTreeMap<String, Vec<Step>>,
    /// By pool.
    #[serde(skip)]
    pub pool_steps: BTreeMap<String, PoolStep>,
    /// By pool, whether or not a step writes it.
    #[serde(skip)]
    pub statuses: BTreeMap<String, NodePoolStatus>,
    /// New Machines, by name, for live servers that have none.
    #[serde(skip)]
    pub reclaim: Vec<(String, MachineSpec)>,
    /// The servers whose Machines the steps delete. They go into the history first.
    #[serde(skip)]
    pub ended: Vec<ServerRecord>,
    /// When the plan could next change through time alone.
    #[serde(skip)]
    pub deadline: Option<Timestamp>,
}

impl Plan {
    /// For a pass in which the servers that have ended could not be put into the history.
    pub fn keep_ended_machines(&mut self) {
        for server in &self.ended {
            if let Some(steps) = self.steps.get_mut(&server.name) {
                steps.retain(|step| *step != Step::DeleteMachine);
            }
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Remove {
    pub machine: String,
    #[serde(flatten)]
    pub why: Why<RemovalReason>,
    /// The reason's detail says so too.
    #[serde(skip)]
    pub blocked: Option<Blocked>,
}

/// The part of a removal that waits for a person, and why.
#[derive(Clone, Debug, PartialEq)]
pub enum Blocked {
    Drain(String),
    Deletion(String),
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Keep {
    pub machine: String,
    #[serde(flatten)]
    pub why: Why<KeepReason>,
}

/// One thing to do about one machine.
#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// Fails if the Machine has changed since the snapshot.
    Save(Box<MachineSpec>),
    /// Gives these pods the machine's toleration. If that fails, the other steps go on.
    Steer {
        pods: Vec<String>,
        /// Only if they all have it, the Machine gets the taint among its startup taints.
        then_hold: bool,
    },
    /// Mints a ticket and orders the server.
    Order,
    RevokeTickets,
    EditNode(NodeEdit),
    /// Tells the agent to evict no more.
    TakeOverDrain,
    /// One round of evictions, for a node whose agent does not do it. The pods with these UIDs are left for later.
    Evict {
        not_yet: Vec<String>,
    },
    /// Takes a pod from its ReplicaSet, which then starts a successor.
    ReleasePod(String),
    /// Gives it back.
    RestorePod(String),
    EvictPod(String),
    Cordon(CordonCause),
    Uncordon(CordonCause),
    /// Asks the API server afresh, and fails unless the Node has the taint that keeps new pods off.
    ConfirmTainted,
    /// Asks the API server afresh, and fails if a pod has still to leave. Those with these UIDs may stay.
    ConfirmEmpty {
        except: Vec<String>,
    },
    /// Asks the API server afresh, and fails if there is a Node of its name.
    ConfirmNoNode,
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

#[derive(Clone, Debug, PartialEq)]
pub enum PoolStep {
    /// Adds the finalizer that keeps a deleted pool until its servers are gone.
    Hold,
    Release,
    Report(Box<NodePoolStatus>),
}
