//! What experience has taught about each pool. It is kept in the pool's status, so it survives a restart.

mod capacity;
mod join_failures;
mod pools;
mod refusals;

pub use join_failures::pause_after;
pub use pools::{History, PoolHistory};
pub use refusals::Evidence;
