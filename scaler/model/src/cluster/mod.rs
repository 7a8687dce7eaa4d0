//! Kubernetes objects, cut down to what the scaler reads.

mod addresses;
mod budget;
mod budgets;
mod host_paths;
mod local_volumes;
mod needs;
mod node;
mod pod;
mod replica_set;
mod requests;
mod resources;
mod selector;
mod start_failure;
mod storage;
mod tables;

pub use addresses::*;
pub use budget::*;
pub use budgets::*;
pub use local_volumes::*;
pub use needs::*;
pub use node::*;
pub use pod::*;
pub use replica_set::*;
pub use resources::*;
pub use selector::*;
pub use start_failure::*;
pub use storage::*;
pub use tables::*;
