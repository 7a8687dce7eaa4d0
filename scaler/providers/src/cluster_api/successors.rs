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
    /// By the name of a machine that was deleted, until it has a successor.
    awaited: BTreeMap<String, Awaited>,
    /// By name: the machine whose place it takes, and when the first of that line was made.
    known: BTreeMap<String, (String, Timestamp)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Awaited {
    deleted: Timestamp,
    first_made: Timestamp,
}

impl Successors {
    pub fn observe(&mut self, deployment: &Deployment, join_deadline: Period) {
        // A rollout replaces machines for reasons of its own.
        if deployment.is_rolling_out() {
            return *self = Self::default();
        }
        for machine in deployment.machines.iter().filter(|it| it.node_ref.is_none() && it.mark.is_none()) {
            let Some((created, deleted)) = machine.created.zip(machine.deleted) else { continue };
            let has_successor = self.known.values().any(|(predecessor, _)| *predecessor == machine.name);
            if deleted < join_deadline.after(created) && !has_successor {
                let first_made = self.first_made(machine).unwrap_or(created);
                self.awaited.insert(machine.name.clone(), Awaited { deleted, first_made });
            }
        }
        for machine in deployment.live() {
            let mut earlier = self.awaited.extract_if(.., |_, awaited| Some(awaited.deleted) <= machine.created);
            if !self.known.contains_key(&machine.name)
                && let Some((predecessor, awaited)) = earlier.next()
            {
                self.known.insert(machine.name.clone(), (predecessor, awaited.first_made));
            }
        }
        if deployment.live_count() >= deployment.object.replicas {
            self.awaited.clear();
        }
        self.known.retain(|name, _| deployment.machines.iter().any(|machine| machine.name == *name));
    }

    /// From when its join deadline counts.
    pub fn first_made(&self, machine: &Machine) -> Option<Timestamp> {
        let inherited = self.known.get(&machine.name).filter(|_| machine.node_ref.is_none());
        inherited.map(|(_, first_made)| *first_made).or(machine.created)
    }
}
