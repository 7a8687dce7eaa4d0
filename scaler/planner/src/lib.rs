//! What to buy, keep, remove and move, as a pure function of a snapshot. It knows no provider, and changes no phase.
//!
//! ```text
//! history ─▶ offers ─▶ cluster_state ─▶ scale_up ─▶ scale_down ─▶ pool_status
//! what was   what can  which pod is     what to     what may go
//! learnt     be had    where            buy
//! ```

mod checkup;
mod cluster_state;
mod deadline;
mod decide;
mod history;
mod machines;
mod new_machines;
mod offers;
mod outdated;
mod packing;
mod pool_status;
mod scale_down;
mod scale_up;
mod scheduling;
mod template;
mod verification;

pub use checkup::{Checkup, checkup};
pub use decide::decide;
pub use new_machines::random_suffix;
pub use verification::{Quote, quotes};
