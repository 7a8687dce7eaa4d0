//! Cluster API's MachineDeployments. Muster only changes their counts, and marks the machine that is to go.
//!
//! `watch` keeps a [`State`] true, `requests` has the writes, and the other modules are pure functions.
//! Here a `Machine` is Cluster API's, and Muster's is an `OwnMachine`.

mod api;
mod deployment;
mod describe;
mod files;
mod history;
pub mod keys;
mod matching;
mod measurement;
mod objects;
mod offers;
mod provider;
mod requests;
mod servers;
mod state;
mod successors;
mod templates;
mod view;
mod watch;

pub use api::{Management, is_served};
pub use objects::{Kind, MachineDeployment, Namespace};
pub use provider::ClusterApiProvider;
pub use requests::Raise;
pub use state::{Origin, State, namespaces_in_use};
