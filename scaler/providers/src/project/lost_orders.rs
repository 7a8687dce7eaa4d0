//! Finds out what became of orders whose answer was lost, or that an earlier run may have sent.

use super::reading::Reading;
use crate::{
    hetzner::{Fault, Filter, Hetzner},
    planner::ORDER_SETTLES,
    snapshot::Call,
};

impl<H: Hetzner> Reading<'_, H> {
    pub(super) async fn search_by_name(&mut self) -> Result<(), Fault> {
        for (name, machine) in &self.cluster.machines {
            let was_ordered = machine.spec.server.as_ref().is_some_and(|purchase| purchase.id.is_none())
                && !machine.spec.tickets.is_empty();
            if !was_ordered
                || self
                    .project
                    .servers
                    .values()
                    .any(|server| server.name == *name && self.project.owner.bought(server, machine))
            {
                continue;
            }
            let call =
                self.project.calls.entry(name.clone()).or_insert(Call::Unknown { since: self.now, missing_at: None });
            let Call::Unknown { since, missing_at } = *call else { continue };
            let settles = ORDER_SETTLES.after(since);
            if missing_at.is_some_and(|at| at >= settles || !self.tracker.is_due(settles, self.now)) {
                continue;
            }
            match self
                .hetzner
                .servers(Filter::Named(name.clone()))
                .await?
                .into_iter()
                .find(|server| server.name == *name)
            {
                Some(server) if self.project.owner.bought(&server, machine) => {
                    self.project.calls.remove(name);
                    self.project.servers.insert(server.id, server);
                }
                Some(_) => {
                    self.project.calls.insert(name.clone(), Call::Refused);
                    self.project.taken_names.insert(name.clone());
                }
                None => {
                    self.project.calls.insert(name.clone(), Call::Unknown { since, missing_at: Some(self.now) });
                    self.tracker.is_due(settles, self.now);
                }
            }
        }
        Ok(())
    }
}
