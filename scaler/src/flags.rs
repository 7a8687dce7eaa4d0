//! The scaler's settings, as every command that plans takes them.

use muster_model::Settings;
use muster_providers::hetzner::Defaults;
use muster_shared::{
    resources::CloudController,
    values::{NameOrId, Period},
};

#[derive(Clone, Debug, clap::Args)]
pub struct SettingsFlags {
    /// Names this cluster on its servers' labels
    #[arg(long, env = "MUSTER_CLUSTER_NAME", value_parser = host_label)]
    cluster_name: Option<String>,
    /// Where new machines reach k3s, such as https://10.0.0.2:6443 [default: the address that k3s advertises]
    #[arg(long, env = "MUSTER_SERVER_URL", value_name = "URL", value_parser = https_url)]
    pub server_url: Option<String>,
    /// Default image: a name, an id, or a label selector for snapshots
    #[arg(long, env = "MUSTER_IMAGE", default_value_t = Defaults::default().image)]
    image: NameOrId,
    /// Default SSH keys, by name or id; "" for none [default: those named after the cluster]
    #[arg(long, env = "MUSTER_SSH_KEYS", value_delimiter = ',')]
    ssh_keys: Vec<NameOrId>,
    /// Default private network, by name or id; "" for none [default: the k3s server's]
    #[arg(long, env = "MUSTER_NETWORK")]
    network: Option<NameOrId>,
    /// Default firewalls, by name or id; "" for none [default: the k3s server's]
    #[arg(long, env = "MUSTER_FIREWALLS", value_delimiter = ',')]
    firewalls: Vec<NameOrId>,
    /// Default server name, from {cluster}, {pool}, {type}, {location} and {suffix}
    #[arg(long, env = "MUSTER_NAME_TEMPLATE", default_value_t = Settings::default().name_template)]
    name_template: String,
    /// What initialises Nodes: embedded, hetzner or none [default: as the servers' Nodes show]
    #[arg(long, env = "MUSTER_CLOUD_CONTROLLER", value_parser = cloud_controller)]
    cloud_controller: Option<CloudController>,
    /// Whether to hold nodes for their planned pods, and give those pods a toleration
    #[arg(long, env = "MUSTER_STEERING", default_value_t = true, action = clap::ArgAction::Set, value_parser = clap::builder::BoolishValueParser::new(), value_name = "BOOL")]
    steering: bool,
    /// How long a new server has to join before it is deleted
    #[arg(long, env = "MUSTER_JOIN_DEADLINE", default_value_t = Settings::default().join_deadline)]
    join_deadline: Period,
    /// How long a scale-down may stay blocked before it is undone
    #[arg(long, env = "MUSTER_DRAIN_TIMEOUT", default_value_t = Settings::default().drain_timeout)]
    drain_timeout: Period,
    /// How long volumes have to detach before a drained server is powered off
    #[arg(long, env = "MUSTER_DETACH_TIMEOUT", default_value_t = Settings::default().detach_timeout)]
    detach_timeout: Period,
    /// How long a Ready server has to take the pods that it was bought for
    #[arg(long, env = "MUSTER_PLACEMENT_PATIENCE", default_value_t = Settings::default().placement_patience)]
    placement_patience: Period,
    /// How long a node that somebody else has cordoned is left alone
    #[arg(long, env = "MUSTER_CORDON_PATIENCE", default_value_t = Settings::default().cordon_patience)]
    cordon_patience: Period,
    /// How long a node has to follow an upgrade of the cluster before it counts as outdated
    #[arg(long, env = "MUSTER_UPGRADE_PATIENCE", default_value_t = Settings::default().upgrade_patience)]
    upgrade_patience: Period,
    /// How often the cluster's servers are listed at Hetzner
    #[arg(long, env = "MUSTER_LIST_INTERVAL", default_value_t = Settings::default().list_interval)]
    list_interval: Period,
}

impl SettingsFlags {
    pub fn settings(&self) -> Settings {
        Settings {
            cluster_name: self.cluster_name.clone(),
            server_url: self.server_url.clone(),
            name_template: self.name_template.clone(),
            cloud_controller: self.cloud_controller,
            steering: self.steering,
            join_deadline: self.join_deadline,
            drain_timeout: self.drain_timeout,
            detach_timeout: self.detach_timeout,
            placement_patience: self.placement_patience,
            cordon_patience: self.cordon_patience,
            upgrade_patience: self.upgrade_patience,
            list_interval: self.list_interval,
        }
    }

    pub fn hetzner_defaults(&self) -> Defaults {
        Defaults {
            image: self.image.clone(),
            ssh_keys: self.ssh_keys.clone(),
            network: self.network.clone(),
            firewalls: self.firewalls.clone(),
            ..Defaults::default()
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
