//! Finds out what became of orders whose answer was lost, or that an earlier run may have sent.

use muster_shared::resources::Machine;

use super::reading::Reading;
use crate::hetzner::{
    api::{Fault, Filter, Hetzner},
    project::{Call, ORDER_SETTLES},
};

impl<H: Hetzner> Reading<'_, H> {
    pub(super) async fn search_by_name(&mut self) -> Result<(), Fault> {
        for (name, machine) in &self.cluster.machines {
            if !self.awaits_its_server(machine) {
                continue;
            }
            let unknown = Call::Unknown { since: self.now, missing_at: None };
            let Call::Unknown { since, missing_at } = *self.project.calls.entry(name.clone()).or_insert(unknown) else {
                continue;
            };
            // It is looked for at once, and once more when no server can come of it any more.
            let settles = ORDER_SETTLES.after(since);
            if missing_at.is_some_and(|at| at >= settles || !self.poller.is_due(settles, self.now)) {
                continue;
            }
            let named = self.hetzner.servers(Filter::Named(name.clone())).await?;
            match named.into_iter().find(|server| server.name == *name) {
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
                    self.poller.is_due(settles, self.now);
                }
            }
        }
        Ok(())
    }

    fn awaits_its_server(&self, machine: &Machine) -> bool {
        let has_no_id = machine.spec.server.as_ref().is_some_and(|purchase| purchase.id.is_none());
        let was_ordered = has_no_id && !machine.spec.tickets.is_empty();
        let mut listed = self.project.servers.values();
        was_ordered && !listed.any(|server| server.name == machine.name() && self.project.owner.bought(server, machine))
    }
}
