//! Hetzner Cloud. `polling` keeps a [`State`] true through `api`, and the other modules are pure functions of it.

mod api;
mod defaults;
mod describe;
mod offers;
mod order_limit;
mod orders;
mod placement_groups;
mod polling;
mod project;
mod provider;
mod report;
mod requests;
mod servers;
mod state;

pub use api::*;
pub use defaults::{Defaults, Discovered, ServerSettings};
pub use describe::describe_without_token;
pub use offers::registration_labels;
pub use orders::prepare;
pub use polling::Poller;
pub use project::{Answer, Call, GROUP_DELETION, Owner, Project};
pub use provider::HetznerProvider;
pub use report::Report;
pub use requests::{OrderRequest, Outcome};
pub use servers::unlisted;
pub use state::State;
