//! A Hetzner project in memory, in types of its own.

pub mod catalog;
mod operation;
mod project;

pub use operation::{Act, Call, Error, Fault, Operation, Restriction};
pub use project::{Group, NETWORK, NewServer, Project, SUBNETS, Server};
