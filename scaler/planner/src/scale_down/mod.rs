//! What may go: machines whose pods fit elsewhere, or on a cheaper server, and those that a pool has too many.

mod choose;
mod moves;
mod over_limit;
mod reasons_to_stay;
mod replacement;
mod simulation;
mod successors;
mod timing;

pub use choose::choose;
pub use over_limit::call_off_within_limits;
pub use successors::handover_deadline;
