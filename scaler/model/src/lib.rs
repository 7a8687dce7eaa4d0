//! What the scaler sees and what it decides, as plain data. Nothing here does I/O or reads a clock.

mod api_outage;
mod calendar;
mod cloud;
mod cluster;
mod control_plane;
mod costs;
mod decisions;
mod machines;
mod plan;
mod pod_index;
mod reasons;
mod settings;
mod snapshot;

pub use api_outage::*;
pub use calendar::*;
pub use cloud::*;
pub use cluster::*;
pub use control_plane::*;
pub use costs::*;
pub use decisions::*;
pub use machines::*;
pub use plan::*;
pub use pod_index::*;
pub use reasons::*;
pub use settings::*;
pub use snapshot::*;
