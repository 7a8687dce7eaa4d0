//! Machines as the planner and the lifecycle both see them.

mod data_on_disk;
mod machine;
mod node_edit;
mod phase;
mod protections;
mod setbacks;

pub use machine::*;
pub use node_edit::*;
pub use phase::*;
pub use protections::*;
pub use setbacks::*;
