//! Everything that the planner may know, as plain data. Nothing here does I/O.

mod addresses;
mod catalog;
mod cloud;
mod cluster;
mod control_plane;
mod needs;
mod node;
mod plan;
mod pod;
mod reasons;
mod requests;
mod resources;
mod selector;
mod settings;
mod storage;

pub use addresses::*;
pub use catalog::*;
pub use cloud::*;
pub use cluster::*;
pub use control_plane::*;
use jiff::Timestamp;
pub use needs::*;
pub use node::*;
pub use plan::*;
pub use pod::*;
pub use reasons::*;
pub use resources::*;
pub use selector::*;
pub use settings::*;
pub use storage::*;

/// The cluster, the Hetzner project and the scaler's own settings at one moment.
#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub settings: Settings,
    pub cluster: Cluster,
    pub cloud: Cloud,
    pub source: Source,
    /// Seeds the names of new machines, and nothing else.
    pub seed: u64,
}

/// Where a snapshot came from.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Source {
    /// Files, in which every pod without a node is waiting.
    #[default]
    Files,
    /// One reading of a live cluster.
    Listing,
    /// The running scaler's watches, which have been whole since this time.
    Watches { complete_since: Timestamp },
}
