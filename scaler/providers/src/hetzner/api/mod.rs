//! Hetzner's API, and the objects that pass through it.

mod catalog;
mod client;
mod fault;
mod inspection;
mod interface;
mod objects;
mod replies;

pub use catalog::*;
pub use client::{Access, Client, NO_TOKEN};
pub use fault::{Cause, Fault, Subject};
pub use interface::*;
pub use objects::*;
