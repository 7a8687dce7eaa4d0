//! The servers that have gone, and what namespaces have asked for, kept in History objects.

mod gone;
mod pages;
mod recorder;

pub use pages::{KEPT_FOR, Page, read_each};
pub use recorder::{Costs, Recorder};
