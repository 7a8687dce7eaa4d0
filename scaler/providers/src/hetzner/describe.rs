//! Hetzner's part of the snapshot.

use jiff::Timestamp;
use muster_model::{Cloud, Snapshot};

use super::{
    offers::{self, Templates},
    project::{Call, PauseCause, Project},
    servers,
    state::State,
};

const MOST_IN_FLIGHT: usize = 10;

impl State {
    pub fn describe(&self, snapshot: &Snapshot) -> Cloud {
        let mut templates = Templates::new(snapshot, &self.catalog);
        let mut cloud = Cloud {
            name: "Hetzner",
            currency: self.catalog.pricing.currency.clone(),
            catalogs: offers::catalogs(snapshot, self, &mut templates),
            servers: servers::by_machine(snapshot, self, &mut templates),
            ..Cloud::default()
        };
        let Some(project) = &self.project else { return cloud };
        cloud.is_live = true;
        cloud.stale.clone_from(&project.stale);
        cloud.taken_names.clone_from(&project.taken_names);
        if project.token_in_doubt {
            let refusal = project.pauses.values().find(|pause| pause.cause == PauseCause::Token);
            cloud.locked_out = refusal.map(|pause| pause.detail.clone());
        }
        cloud.orphans = servers::orphans(snapshot, self, project, &cloud.servers);
        let most = if project.token_in_doubt || project.orders_in_doubt { 1 } else { MOST_IN_FLIGHT };
        let in_flight = project.calls.values().filter(|call| **call == Call::InFlight).count();
        cloud.orders_allowed = most.saturating_sub(in_flight);
        cloud.deadline = deadline(snapshot, project);
        cloud
    }
}

fn deadline(snapshot: &Snapshot, project: &Project) -> Option<Timestamp> {
    let mut moments: Vec<_> = project.pauses.values().map(|pause| pause.until).collect();
    moments.extend(project.sold_out.values());
    moments.extend(project.lookups.values().filter_map(|answer| answer.found.as_ref()?.retires_at));
    moments.extend(snapshot.cluster.machines.values().filter_map(|it| servers::second_server_until(snapshot, it)));
    for call in project.calls.values() {
        if let Call::Resting { until } = call {
            moments.push(*until);
        }
    }
    snapshot.next_of(moments)
}
