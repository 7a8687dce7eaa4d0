//! The running scaler. It knows nothing of the operator's commands.

mod clock;
pub mod cluster;
pub mod download;
mod events;
pub mod executor;
pub mod history;
pub mod http;
mod leader;
mod liveness;
pub mod metrics;
mod plan;
pub mod report;
pub mod savings;
mod scaler;
mod search_pace;
mod shadow;
mod start;
#[cfg(test)]
mod testing;
pub mod user_data;

pub use clock::Clock;
pub use leader::Daemon;
pub use liveness::exit_on_panic;
pub use plan::plan;
pub use shadow::Shadow;
