//! What may go: machines whose pods fit elsewhere or on cheaper servers, and those that a pool has too many.

mod cheaper_servers;
mod choose;
mod consolidation;
mod destinations;
mod failed_checks;
mod lowest_cost;
mod missing_successors;
mod moves;
mod order;
mod over_limit;
mod reasons_to_stay;
mod repacking;
mod replacement;
mod replica_failures;
mod rollouts;
mod simulation;
mod successors;
mod timing;
mod unmovable;
mod waste;

pub use choose::choose;
pub use destinations::{list_moves, note_new_servers};
pub use failed_checks::review_failed_checks;
pub use lowest_cost::lowest_cost;
pub use over_limit::call_off_within_limits;
pub use successors::{daemons_deadline, handover_deadline};
