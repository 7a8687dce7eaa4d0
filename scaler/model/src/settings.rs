use std::collections::BTreeSet;

use muster_shared::{
    resources::{CloudController, HetznerSettings},
    values::{NameOrId, Period},
};

use super::{Arch, Cluster, Found, Lookup, Project};

/// The scaler's defaults and time limits. None of them is about one pool.
#[derive(Clone, Debug, clap::Args)]
pub struct Settings {
    /// Names this cluster on its servers' labels
    #[arg(long, env = "MUSTER_CLUSTER_NAME", value_parser = host_label)]
    pub cluster_name: Option<String>,
    /// Where new machines reach k3s, such as https://10.0.0.2:6443 [default: the address that k3s advertises]
    #[arg(long, env = "MUSTER_SERVER_URL", value_name = "URL", value_parser = https_url)]
    pub server_url: Option<String>,
    /// Default image: a name, an id, or a label selector for snapshots
    #[arg(long, env = "MUSTER_IMAGE", default_value = IMAGE)]
    pub image: NameOrId,
    /// Default SSH keys, by name or id; "" for none [default: those named after the cluster]
    #[arg(long, env = "MUSTER_SSH_KEYS", value_delimiter = ',')]
    pub ssh_keys: Vec<NameOrId>,
    /// Default private network, by name or id; "" for none [default: the k3s server's]
    #[arg(long, env = "MUSTER_NETWORK")]
    pub network: Option<NameOrId>,
    /// Default firewalls, by name or id; "" for none [default: the k3s server's]
    #[arg(long, env = "MUSTER_FIREWALLS", value_delimiter = ',')]
    pub firewalls: Vec<NameOrId>,
    /// Default server name, from {cluster}, {pool}, {type}, {location} and {suffix}
    #[arg(long, env = "MUSTER_NAME_TEMPLATE", default_value = NAME_TEMPLATE)]
    pub name_template: String,
    /// What initialises Nodes: embedded, hetzner or none [default: as the servers' Nodes show]
    #[arg(long, env = "MUSTER_CLOUD_CONTROLLER", value_parser = cloud_controller)]
    pub cloud_controller: Option<CloudController>,
    /// How long a new server has to join before it is deleted
    #[arg(long, env = "MUSTER_JOIN_DEADLINE", default_value_t = JOIN_DEADLINE)]
    pub join_deadline: Period,
    /// How long a scale-down may stay blocked before it is undone
    #[arg(long, env = "MUSTER_DRAIN_TIMEOUT", default_value_t = DRAIN_TIMEOUT)]
    pub drain_timeout: Period,
    /// How long volumes have to detach before a drained server is powered off
    #[arg(long, env = "MUSTER_DETACH_TIMEOUT", default_value_t = DETACH_TIMEOUT)]
    pub detach_timeout: Period,
    /// How long a Ready server has to take the pods that it was bought for
    #[arg(long, env = "MUSTER_PLACEMENT_PATIENCE", default_value_t = PLACEMENT_PATIENCE)]
    pub placement_patience: Period,
    /// How long a node that somebody else has cordoned is left alone
    #[arg(long, env = "MUSTER_CORDON_PATIENCE", default_value_t = CORDON_PATIENCE)]
    pub cordon_patience: Period,
    /// How long a node has to follow an upgrade of the cluster before it counts as outdated
    #[arg(long, env = "MUSTER_UPGRADE_PATIENCE", default_value_t = UPGRADE_PATIENCE)]
    pub upgrade_patience: Period,
    /// How often the cluster's servers are listed at Hetzner
    #[arg(long, env = "MUSTER_LIST_INTERVAL", default_value_t = LIST_INTERVAL)]
    pub list_interval: Period,
    /// The architectures for which machines can get the agent. `None` leaves that to the image.
    #[arg(skip)]
    pub agent_arches: Option<Vec<&'static str>>,
    #[arg(skip)]
    pub discovered: Discovered,
}

/// Defaults taken from one of the cluster's own servers.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Discovered {
    pub network: Option<NameOrId>,
    pub firewalls: Vec<NameOrId>,
    pub ssh_keys: Vec<NameOrId>,
}

const IMAGE: &str = "ubuntu-24.04";
const NAME_TEMPLATE: &str = "{pool}-{suffix}";
/// Large snapshots take many minutes to restore, and a server given up too early is paid for twice.
const JOIN_DEADLINE: Period = Period::minutes(15);
const DRAIN_TIMEOUT: Period = Period::minutes(10);
const DETACH_TIMEOUT: Period = Period::minutes(5);
/// Long enough for a CSI driver to start and label the node.
const PLACEMENT_PATIENCE: Period = Period::minutes(2);
/// Long enough for a slow drain and a reboot.
const CORDON_PATIENCE: Period = Period::minutes(60);
/// Upgrade tools take one worker at a time, and some minutes for each.
const UPGRADE_PATIENCE: Period = Period::minutes(120);
const LIST_INTERVAL: Period = Period::minutes(1);

impl Default for Settings {
    fn default() -> Self {
        Self {
            cluster_name: None,
            image: NameOrId(IMAGE.into()),
            ssh_keys: Vec::new(),
            network: None,
            firewalls: Vec::new(),
            name_template: NAME_TEMPLATE.into(),
            cloud_controller: None,
            join_deadline: JOIN_DEADLINE,
            drain_timeout: DRAIN_TIMEOUT,
            detach_timeout: DETACH_TIMEOUT,
            placement_patience: PLACEMENT_PATIENCE,
            cordon_patience: CORDON_PATIENCE,
            upgrade_patience: UPGRADE_PATIENCE,
            list_interval: LIST_INTERVAL,
            agent_arches: None,
            server_url: None,
            discovered: Discovered::default(),
        }
    }
}

fn host_label(text: &str) -> Result<String, &'static str> {
    let valid = muster_shared::keys::is_host_label(text);
    valid.then(|| text.into()).ok_or("use at most 63 lower-case letters, digits and '-'")
}

pub fn https_url(text: &str) -> Result<String, &'static str> {
    let text = text.trim().trim_end_matches('/');
    muster_shared::k3s::is_server_url(text).then(|| text.into()).ok_or("write it as https://HOST:6443")
}

fn cloud_controller(text: &str) -> Result<CloudController, &'static str> {
    match text.to_lowercase().as_str() {
        "embedded" => Ok(CloudController::Embedded),
        "hetzner" => Ok(CloudController::Hetzner),
        "none" => Ok(CloudController::None),
        _ => Err("use embedded, hetzner or none"),
    }
}

/// A pool's Hetzner section, with the scaler's defaults filled in.
#[derive(Clone, Copy, Debug)]
pub struct Recipe<'a> {
    pub hetzner: &'a HetznerSettings,
    pub image: &'a NameOrId,
    pub ssh_keys: &'a [NameOrId],
    pub network: Option<&'a NameOrId>,
    pub firewalls: &'a [NameOrId],
    pub name_template: &'a str,
    pub public_ipv4: bool,
    pub public_ipv6: bool,
}

impl Settings {
    pub fn server_url(&self, cluster: &Cluster) -> Option<String> {
        self.server_url
            .clone()
            .or_else(|| Some(format!("https://{}", cluster.api_endpoints.values().flatten().next()?)))
    }

    /// What a new server tries if that address is dead.
    pub fn other_server_urls(&self, cluster: &Cluster) -> Vec<String> {
        let first = self.server_url(cluster).unwrap_or_default();
        // Such a machine has its own way to the servers, and may have no other.
        if muster_shared::k3s::is_local_url(&first) {
            return Vec::new();
        }
        let advertised = cluster.api_endpoints.values().flatten().map(|address| format!("https://{address}"));
        advertised.filter(|url| url != first.trim_end_matches('/')).collect()
    }

    pub fn recipe<'a>(&'a self, hetzner: &'a HetznerSettings) -> Recipe<'a> {
        let given_or = |given: &'a Vec<NameOrId>, discovered| if given.is_empty() { discovered } else { given };
        let network = hetzner.network.as_ref().or(self.network.as_ref()).or(self.discovered.network.as_ref());
        Recipe {
            hetzner,
            image: hetzner.image.as_ref().filter(|image| !image.0.is_empty()).unwrap_or(&self.image),
            ssh_keys: hetzner.ssh_keys.as_ref().unwrap_or(given_or(&self.ssh_keys, &self.discovered.ssh_keys)),
            network: network.filter(|network| !network.0.is_empty()),
            firewalls: hetzner.firewalls.as_ref().unwrap_or(given_or(&self.firewalls, &self.discovered.firewalls)),
            name_template: hetzner.name_template.as_ref().unwrap_or(&self.name_template),
            public_ipv4: hetzner.public_ipv4.unwrap_or(true),
            public_ipv6: hetzner.public_ipv6.unwrap_or(true),
        }
    }
}

impl Recipe<'_> {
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
