//! What to buy: for members, for waiting pods, and to keep `min` and `spare`.
//!
//! The packer only proposes. Each proposal is tried in the scheduler model with all of its servers present,
//! exactly as the next pass will see them, and servers that stay empty are dropped. So what is planned is
//! what the scheduler accepts, and planning again adds nothing.

mod apart;
mod batching;
mod choose;
mod demand;
mod explain;
mod explain_filter;
mod min_domains;
mod minimums;
mod nominations;
mod orders;
mod pack;
mod pack_items;
mod placement;
mod pod_groups;
mod proposal;
mod refusals;
mod reopen;
mod simulation;

pub use choose::choose;
pub use demand::VOLUME_IS_LATE;
pub use minimums::{is_for_new_pods, offers_for_spare, spare_shortfall};
pub use orders::review_orders;
pub use pack::servers_for;
pub use proposal::{NewServer, Proposal};
pub use refusals::note_refusals;
pub use reopen::reopen;
