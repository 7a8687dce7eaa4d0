//! How the module's releases differ in the kubelet's arguments.

use anyhow::Result;

use crate::import::{fields::Fields, notes::Notes};

/// Version 3 renamed these.
const ONLY_BEFORE_VERSION_3: [&str; 4] =
    ["k3s_global_kubelet_args", "k3s_agent_kubelet_args", "k3s_autoscaler_kubelet_args", "k3s_kubelet_config"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Static,
    Autoscaled,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version([u32; 3]);

impl Version {
    /// The one that the file pins, or else the last that has the file's names for things.
    pub fn read(notes: &mut Notes, module: &mut Fields) -> Result<Self> {
        let instead = "Until then the module is taken to be a recent one";
        let constraint = notes.unless_computed(module.text("version"), instead)?.flatten();
        let source = notes.unless_computed(module.text("source"), instead)?.flatten();
        let reference = source.as_deref().and_then(|source| Some(source.split_once("?ref=")?.1));
        if let Some(pinned) = constraint.as_deref().or(reference).and_then(Self::pinned_by) {
            return Ok(pinned);
        }
        let is_old = ONLY_BEFORE_VERSION_3.iter().any(|name| module.has(name));
        Ok(if is_old { Self([2, 21, 0]) } else { Self([3, 1, 0]) })
    }

    /// From `2.15.3`, `v2.15.3`, `= 2.15.3` or `~> 2.15.3`.
    fn pinned_by(text: &str) -> Option<Self> {
        let numbers = text.trim_start_matches("~>").trim_start_matches(['=', ' ', 'v']).split('.');
        let numbers: Vec<u32> = numbers.map(|number| number.parse().ok()).collect::<Option<_>>()?;
        Some(Self(numbers.try_into().ok()?))
    }

    /// What a pool has that gives no `kubelet_args`.
    pub fn default_kubelet_args(self, kind: Kind) -> &'static [&'static str] {
        let since = match kind {
            Kind::Static => Self([2, 10, 2]),
            Kind::Autoscaled => Self([2, 13, 4]),
        };
        if self < since {
            return &[];
        }
        &["kube-reserved=cpu=50m,memory=300Mi,ephemeral-storage=1Gi", "system-reserved=cpu=250m,memory=300Mi"]
    }

    /// Whether it gives Cluster Autoscaler a cluster config, beside which `HCLOUD_CLOUD_INIT` is ignored.
    pub fn has_cluster_config(self) -> bool {
        self >= Self([2, 9, 0])
    }

    /// Whether a pool's `kubelet_args` override those for all pools, and not the other way round.
    pub fn pool_has_last_word(self) -> bool {
        self < Self([2, 17, 2]) || self >= Self([3, 0, 0])
    }
}
