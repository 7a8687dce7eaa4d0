//! The scaler's view of Hetzner, for commands that have no token or have not been refused what it has.

use jiff::Timestamp;
use muster_model::{Absence, Cluster, Power};
use muster_shared::{keys, resources::Machine};
use serde::{Deserialize, Serialize};

use super::{
    api::{Catalog, Found, Lookup, Server},
    defaults::Defaults,
    offers::lacks_its_pools_firewall,
    project::{Answer, Owner, Pause, Project, Scope},
    state::State,
};

/// Keeps it small when a restored cluster finds a thousand orphans.
const MOST_SERVERS: usize = 500;

/// It leaves out each server that is as its Machine says, so it seldom changes and is never behind a purchase.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Report {
    pub defaults: Defaults,
    pub catalog: Catalog,
    stale: Option<String>,
    found: Vec<(Lookup, Found)>,
    unusual_servers: Vec<Server>,
    missing_servers: Vec<i64>,
    sold_out: Vec<((String, String), Timestamp)>,
    pauses: Vec<((String, Scope), Pause)>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    refused_acts: Vec<(i64, (String, Timestamp))>,
}

impl Report {
    pub fn of(state: &State, cluster: &Cluster) -> Self {
        let report = Self { defaults: state.defaults.clone(), catalog: state.catalog.clone(), ..Self::default() };
        let Some(project) = &state.project else { return report };
        let is_unusual = |server: &&Server| match cluster.machines.get(&server.name) {
            Some(machine) if machine.spec.server.is_none() => false,
            Some(machine) if project.owner.bought(server, machine) => {
                server.delete_protected
                    || (server.power != Power::On && machine.has_heard_from(server.id))
                    || lacks_its_pools_firewall(&state.defaults, cluster, server)
            }
            _ => true,
        };
        let missing = project.absent.iter().filter(|(_, absence)| **absence == Absence::NotFound);
        Self {
            stale: project.stale.clone(),
            found: project
                .lookups
                .iter()
                .filter_map(|(it, answer)| Some((it.clone(), answer.found.clone()?)))
                .collect(),
            unusual_servers: project.servers.values().filter(is_unusual).take(MOST_SERVERS).cloned().collect(),
            missing_servers: missing.map(|(id, _)| *id).collect(),
            sold_out: project.sold_out.clone().into_iter().collect(),
            pauses: project.pauses.clone().into_iter().collect(),
            refused_acts: project.refused_acts.clone().into_iter().take(MOST_SERVERS).collect(),
            ..report
        }
    }

    /// The project, as the scaler has it.
    pub fn project(&self, owner: Owner, cluster: &Cluster, now: Timestamp) -> Project {
        let usual = cluster.machines.values().filter_map(|machine| server_of(&owner, machine, now));
        let servers = usual.chain(self.unusual_servers.iter().cloned());
        let answer = |(lookup, found)| (lookup, Answer { found: Some(found), at: now });
        let mut project = Project {
            servers: servers.filter(|it| !self.missing_servers.contains(&it.id)).map(|it| (it.id, it)).collect(),
            absent: self.missing_servers.iter().map(|id| (*id, Absence::NotFound)).collect(),
            lookups: self.found.iter().cloned().map(answer).collect(),
            stale: self.stale.clone(),
            owner,
            ..Project::default()
        };
        self.add_refusals(&mut project);
        project
    }

    /// No listing shows what Hetzner has lately refused.
    pub fn add_refusals(&self, project: &mut Project) {
        project.sold_out = self.sold_out.iter().cloned().collect();
        project.refused_acts = self.refused_acts.iter().cloned().collect();
        project.pauses = self.pauses.iter().cloned().collect();
    }
}

fn server_of(owner: &Owner, machine: &Machine, now: Timestamp) -> Option<Server> {
    let purchase = machine.spec.server.as_ref().filter(|purchase| purchase.cluster_api.is_none())?;
    let mut labels = owner.labels();
    labels.insert(keys::POOL.into(), machine.spec.pool.clone());
    labels.insert(keys::MACHINE_UID.into(), machine.metadata.uid.clone()?);
    let created = purchase.billed_since.as_ref().or(machine.metadata.creation_timestamp.as_ref());
    Some(Server {
        id: purchase.id?,
        name: machine.name().into(),
        power: Power::On,
        created: created.map_or(now, |time| time.0),
        labels,
        server_type: purchase.server_type.clone(),
        location: purchase.location.clone(),
        // It would decide only the price, which the Machine has.
        public_ipv4: true,
        lacks_firewall: false,
        private_address: machine.spec.private_network.as_ref().and_then(|network| network.address.clone()),
        delete_protected: false,
    })
}
