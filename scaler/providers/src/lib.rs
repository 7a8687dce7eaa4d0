//! Where servers come from: one trait, and each provider in a folder of its own.

pub mod hetzner;
mod provider;

pub use provider::{Boot, PreparedOrder, Provider};
