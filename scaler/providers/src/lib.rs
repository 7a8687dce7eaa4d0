//! Where servers come from: one trait, and each provider in a folder of its own.

mod all;
pub mod cluster_api;
pub mod hetzner;
mod provider;

pub use all::{Providers, Report};
pub use provider::{Boot, PreparedOrder, Provider};
