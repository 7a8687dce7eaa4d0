//! Hetzner's part of the snapshot.

use std::sync::Arc;

use jiff::Timestamp;
use muster_model::{Cloud, ProviderStatus, ServerState, Snapshot};

use super::{
    api::NO_TOKEN,
    offers::{self, Templates},
    project::{Call, PauseCause, Project},
    servers,
    state::State,
};

impl State {
    pub fn describe(&self, snapshot: &Snapshot) -> Cloud {
        let provider = Arc::new(self.status(snapshot.now));
        let mut templates = Templates::new(snapshot, &self.catalog);
        let mut cloud = Cloud {
            currency: self.catalog.pricing.currency.clone(),
            catalogs: offers::catalogs(snapshot, self, &provider, &mut templates),
            servers: servers::by_machine(snapshot, self, &provider, &mut templates),
            ..Cloud::default()
        };
        let Some(project) = &self.project else { return cloud };
        cloud.taken_names.clone_from(&project.taken_names);
        let refusal = project.pauses.values().find(|pause| project.token_in_doubt && pause.cause == PauseCause::Token);
        cloud.trouble = project.stale.clone().or(refusal.map(|pause| pause.detail.clone()));
        cloud.orphans = servers::orphans(snapshot, self, project, &provider, &cloud.servers);
        cloud.deadline = deadline(snapshot, project);
        cloud
    }

    fn status(&self, now: Timestamp) -> ProviderStatus {
        let from_files = ProviderStatus { name: "Hetzner", has_agent: true, ..ProviderStatus::default() };
        let Some(project) = &self.project else { return from_files };
        let most = if project.token_in_doubt || project.orders_in_doubt { 1 } else { project.order_limit.most(now) };
        let in_flight = project.calls.values().filter(|call| **call == Call::InFlight).count();
        let orders_allowed = most.saturating_sub(in_flight);
        ProviderStatus { is_live: true, stale: project.stale.clone(), orders_allowed, ..from_files }
    }
}

/// For a scaler that has no token. What is at Hetzner stands still, and joined machines need none.
pub fn describe_without_token(snapshot: &Snapshot) -> Cloud {
    let project = Project { stale: Some(NO_TOKEN.into()), ..Project::default() };
    let state = State { project: Some(project), ..State::default() };
    let mut cloud = state.describe(snapshot);
    let for_joined = Arc::new(ProviderStatus { stale: None, ..state.status(snapshot.now) });
    let mut is_needed = !cloud.catalogs.is_empty();
    for status in cloud.servers.values_mut() {
        match status.state {
            ServerState::NotBought { .. } => status.provider = for_joined.clone(),
            _ => is_needed = true,
        }
    }
    cloud.trouble = cloud.trouble.filter(|_| is_needed);
    cloud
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
