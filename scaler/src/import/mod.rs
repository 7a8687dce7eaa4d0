//! Other tools' configuration as NodePools and NodeProfiles. A setting is carried over, or a note names it and says
//! what happens instead. Only what is named here is ever copied, and no message repeats a value that may be a token.
//!
//! Each tool's module reads its [`fields`] into one [`draft`] a pool. What the tools share has a module of its own.

mod cloud_init;
pub mod cluster_api;
pub mod cluster_autoscaler;
mod commands;
mod draft;
mod fields;
pub mod flags;
pub mod helm;
pub mod hetzner_k3s;
mod k3s;
pub mod kube_hetzner;
mod kubelet;
mod notes;
mod output;
mod registries;
mod scale_down;
mod secrets;
pub mod terraform;
pub mod variables;
mod write_files;
pub mod yaml;

pub use draft::StaticPools;
pub use output::{Import, document};
