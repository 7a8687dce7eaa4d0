//! k3s on this machine: its files, its download and its removal.

mod config;
mod credentials;
pub mod download;
mod firewall;
pub mod uninstall;

pub use config::*;
pub use credentials::Credentials;
