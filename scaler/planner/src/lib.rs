//! What to buy, keep, remove and move, as a pure function of a snapshot. It knows no provider, and changes no phase.
//!
//! ```text
//! history ─▶ offers ─▶ cluster_state ─▶ scale_up ─▶ scale_down ─▶ steering ─▶ pool_status
//! what was   what can  which pod is     what to     what may go   which node
//! learnt     be had    where            buy                       is held
//! ```

mod checkup;
mod cluster_state;
mod deadline;
mod decide;
mod expected_nodes;
mod history;
mod machines;
mod new_machines;
mod offers;
mod outdated;
mod packing;
mod pool_alerts;
mod pool_faults;
mod pool_status;
mod scale_down;
mod scale_up;
mod scheduling;
mod steering;
mod template;
mod verification;
mod waiting_pods;

pub use checkup::{Checkup, checkup};
pub use decide::decide;
pub use expected_nodes::expected_nodes;
pub use new_machines::random_suffix;
pub use scale_down::lowest_cost;
pub use verification::{Quote, quotes};
pub use waiting_pods::{Closed, Matches, MatchingNode, held_by_limit, matching_nodes};
