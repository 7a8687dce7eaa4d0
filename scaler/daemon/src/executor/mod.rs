//! Carries out a plan, and decides nothing. A step that fails is not retried here: the next plan names it again.

mod lone_replicas;
mod objects;
mod run;
mod steering;
mod steps;
mod tickets;

pub use run::{Executor, Written};
pub use tickets::{Joining, delete_ticket};
