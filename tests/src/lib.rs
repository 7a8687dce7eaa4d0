//! The lab: a real Kubernetes control plane and Muster's real binaries, with stand-ins for
//! Hetzner, for booting and for k3s. `docs/lab.md` says how to write a scenario.
//!
//! It reads objects as plain JSON and uses none of Muster's types, so a mistake in those cannot cancel itself out.

pub mod api;
pub mod binaries;
pub mod chaos;
pub mod cluster;
pub mod cluster_api;
pub mod controllers;
pub mod csi;
pub mod fleet;
pub mod hetzner;
pub mod host;
pub mod installer;
pub mod json;
pub mod k3s;
pub mod kubelet;
mod lab;
pub mod manifest;
pub mod mirror;
pub mod net;
pub mod process;
pub mod scaler;

pub use cluster::CloudController;
pub use json::Json;
pub use kubelet::NodeSpec;
pub use lab::{CONTROL_PLANE, Lab, NETWORK, Options, Outcome, SCALER};

/// The version that the control plane's Node reports and the mirror offers.
pub const K3S_VERSION: &str = "v1.34.3+k3s1";

/// How long anything is waited for. It only bounds a failure, so it suits a very busy machine.
/// `MUSTER_LAB_PATIENCE` gives another number of seconds.
pub fn patience() -> std::time::Duration {
    let chosen = std::env::var("MUSTER_LAB_PATIENCE").ok().and_then(|seconds| seconds.parse().ok());
    std::time::Duration::from_secs(chosen.unwrap_or(150))
}
