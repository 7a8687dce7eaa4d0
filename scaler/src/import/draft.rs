//! One pool of the other tool's, while its settings are collected.

use muster_shared::{
    resources::{HetznerSettings, Labels, NodePoolSpec, NodeProfileSpec, Taint},
    values::Count,
};

use crate::files::pool_rules;

pub const SYSTEMS: &str = "the agent is known to work on Debian 12 on amd64. It is written for Debian and Ubuntu, \
                           and has not been run on MicroOS, Leap Micro or any other system";

/// What becomes of a pool whose servers another tool has made, and still owns.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StaticPools {
    Joined,
    Bought,
}

pub struct Draft {
    pub name: String,
    pub size: Size,
    /// Without `min`, `max` and `hetzner`.
    pub spec: NodePoolSpec,
    pub hetzner: HetznerSettings,
    pub profile: NodeProfileSpec,
    /// The kubelet's arguments. Of two with one name, the later counts.
    pub kubelet: Vec<String>,
}

pub enum Size {
    /// `group` is Cluster Autoscaler's name for it.
    Autoscaled {
        min: Count,
        max: Count,
        group: String,
    },
    Static(Count, StaticPools),
}

impl Draft {
    pub fn new(name: &str, size: Size) -> Self {
        Self {
            name: name.into(),
            size,
            spec: NodePoolSpec::default(),
            hetzner: HetznerSettings::default(),
            profile: NodeProfileSpec::default(),
            kubelet: Vec::new(),
        }
    }

    pub fn buys(&self) -> bool {
        !matches!(self.size, Size::Static(_, StaticPools::Joined))
    }

    /// Whether its servers start from a stock image of Debian or Ubuntu.
    pub fn has_usual_system(&self) -> bool {
        self.hetzner.image.as_ref().is_none_or(|image| is_debian_or_ubuntu(&image.0))
    }

    /// Whether its profile may make this path before k3s starts.
    pub fn may_make(&self, path: &str) -> bool {
        let mut commands = self.profile.before_join.iter();
        commands.any(|command| command.contains(path)) || self.profile.files.iter().any(|it| it.path.starts_with(path))
    }

    pub fn set_offer(&mut self, server_type: &str, locations: &[String]) {
        self.hetzner.server_types = vec![server_type.to_lowercase()];
        self.hetzner.locations = locations.iter().map(|location| location.to_lowercase()).collect();
    }

    /// These win where the pool has the same key already.
    pub fn add_to_node(&mut self, labels: &Labels, taints: &[Taint]) {
        self.spec.node.labels.extend(labels.clone());
        for taint in taints {
            self.spec.node.taints.retain(|present| !present.same_slot(taint));
            self.spec.node.taints.push(taint.clone());
        }
    }
}

pub fn is_debian_or_ubuntu(image: &str) -> bool {
    image.starts_with("debian-") || image.starts_with("ubuntu-")
}

pub fn host_label(name: &str) -> String {
    let plain = name.chars().map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' });
    plain.take(pool_rules::LONGEST_NAME).collect::<String>().trim_matches('-').into()
}
