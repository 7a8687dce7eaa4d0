//! Machines that take the place of one that never got a Node.
//!
//! A health check replaces such a machine after ten minutes by default, which is before the join deadline. If each
//! successor had a deadline of its own, none would ever miss it, and an offer that cannot work would never be given up.

use std::collections::BTreeMap;

use jiff::Timestamp;
use muster_shared::values::Period;
use serde::{Deserialize, Serialize};

use super::{deployment::Deployment, objects::Machine};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Successors {
    /// Machines that were deleted, until each has a successor.
    awaited: Vec<Predecessor>,
    /// By the name of the successor.
    known: BTreeMap<String, Predecessor>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Predecessor {
    name: String,
    deleted: Timestamp,
    /// For how long it, and those before it, have had no Node.
    waited: Period,
}

impl Successors {
    pub fn observe(&mut self, deployment: &Deployment, join_deadline: Period) {
        // A rollout replaces machines for reasons of its own.
        if deployment.is_rolling_out() {
            *self = Self::default();
            return;
        }
        for machine in deployment.machines.iter().filter(|it| it.node_ref.is_none() && it.mark.is_none()) {
            let Some((created, deleted)) = machine.created.zip(machine.deleted) else { continue };
            let lived = Period::between(created, deleted);
            let is_noted = self.awaited.iter().chain(self.known.values()).any(|it| it.name == machine.name);
            if lived < join_deadline && !is_noted {
                let waited = Period(lived.0.saturating_add(self.waited_before(machine).0));
                self.awaited.push(Predecessor { name: machine.name.clone(), deleted, waited });
            }
        }
        for machine in deployment.live() {
            let place = self.awaited.iter().position(|it| Some(it.deleted) <= machine.created);
            if let Some(place) = place.filter(|_| !self.known.contains_key(&machine.name)) {
                self.known.insert(machine.name.clone(), self.awaited.remove(place));
            }
        }
        if deployment.live_count() >= deployment.object.replicas {
            self.awaited.clear();
        }
        self.known.retain(|name, _| deployment.machines.iter().any(|machine| machine.name == *name));
    }

    /// For how long those whose place it takes have had no Node.
    pub fn waited_before(&self, machine: &Machine) -> Period {
        self.known.get(&machine.name).map(|predecessor| predecessor.waited).unwrap_or_default()
    }
}
