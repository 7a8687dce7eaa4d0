//! What a pool's servers are ordered with, where the pool does not say.

use std::collections::BTreeSet;

use muster_shared::{resources::HetznerSettings, values::NameOrId};
use serde::{Deserialize, Serialize};

use super::{
    api::{Arch, Found, Lookup},
    project::Project,
};

/// From the scaler's flags. An empty list leaves it to discovery, and an empty name stands for none.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Defaults {
    pub image: NameOrId,
    pub ssh_keys: Vec<NameOrId>,
    pub network: Option<NameOrId>,
    pub firewalls: Vec<NameOrId>,
    /// The architectures for which machines can get the agent. `None` leaves that to the image.
    pub agent_arches: Option<Vec<String>>,
    pub discovered: Discovered,
}

/// Defaults taken from one of the cluster's own servers.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Discovered {
    pub network: Option<NameOrId>,
    pub firewalls: Vec<NameOrId>,
    pub ssh_keys: Vec<NameOrId>,
}

impl Discovered {
    pub fn lookups(&self) -> impl Iterator<Item = Lookup> {
        let network = self.network.iter().cloned().map(Lookup::Network);
        let firewalls = self.firewalls.iter().cloned().map(Lookup::Firewall);
        network.chain(firewalls).chain(self.ssh_keys.iter().cloned().map(Lookup::SshKey))
    }
}

/// A pool's Hetzner section, with the scaler's defaults filled in.
#[derive(Clone, Copy, Debug)]
pub struct ServerSettings<'a> {
    pub hetzner: &'a HetznerSettings,
    pub image: &'a NameOrId,
    pub ssh_keys: &'a [NameOrId],
    pub network: Option<&'a NameOrId>,
    pub firewalls: &'a [NameOrId],
    pub public_ipv4: bool,
    pub public_ipv6: bool,
}

impl Default for Defaults {
    fn default() -> Self {
        Self {
            image: NameOrId("ubuntu-24.04".into()),
            ssh_keys: Vec::new(),
            network: None,
            firewalls: Vec::new(),
            agent_arches: None,
            discovered: Discovered::default(),
        }
    }
}

impl Defaults {
    pub fn fill_in<'a>(&'a self, hetzner: &'a HetznerSettings) -> ServerSettings<'a> {
        let given_or = |given: &'a Vec<NameOrId>, discovered| if given.is_empty() { discovered } else { given };
        let network = hetzner.network.as_ref().or(self.network.as_ref()).or(self.discovered.network.as_ref());
        ServerSettings {
            hetzner,
            image: hetzner.image.as_ref().filter(|image| !image.0.is_empty()).unwrap_or(&self.image),
            ssh_keys: hetzner.ssh_keys.as_ref().unwrap_or(given_or(&self.ssh_keys, &self.discovered.ssh_keys)),
            network: network.filter(|network| !network.0.is_empty()),
            firewalls: hetzner.firewalls.as_ref().unwrap_or(given_or(&self.firewalls, &self.discovered.firewalls)),
            public_ipv4: hetzner.public_ipv4.unwrap_or(true),
            public_ipv6: hetzner.public_ipv6.unwrap_or(true),
        }
    }
}

impl ServerSettings<'_> {
    pub fn network_in<'p>(&self, project: &'p Project) -> Option<&'p Found> {
        project.found(&Lookup::Network(self.network?.clone()))
    }

    pub fn image_in<'p>(&self, project: &'p Project, arch: Arch) -> Option<&'p Found> {
        project.found(&Lookup::Image(self.image.clone(), arch))
    }

    /// What must exist in the project before a server of this architecture can be ordered.
    pub fn lookups(&self, arch: Arch) -> BTreeSet<Lookup> {
        let named = |names: &[NameOrId]| names.iter().filter(|name| !name.0.is_empty()).cloned().collect::<Vec<_>>();
        let mut lookups = BTreeSet::from([Lookup::Image(self.image.clone(), arch)]);
        lookups.extend(named(self.ssh_keys).into_iter().map(Lookup::SshKey));
        lookups.extend(named(self.firewalls).into_iter().map(Lookup::Firewall));
        lookups.extend(self.network.cloned().map(Lookup::Network));
        lookups
    }
}
