//! Where servers come from.

pub mod hetzner;
pub mod project;

use muster_model::{self as planner, self as snapshot};
