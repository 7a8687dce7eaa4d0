//! Other tools' configuration as NodePools and NodeProfiles. Only what is named here is ever copied,
//! and no message repeats a value, since those files hold tokens.

pub mod cluster_autoscaler;
mod draft;
mod fields;
pub mod hetzner_k3s;
pub mod kube_hetzner;
mod terraform;
pub mod variables;

pub use draft::{Import, StaticPools};

/// On Cluster Autoscaler's servers: their pool.
pub const NODE_GROUP: &str = "hcloud/node-group";
