//! The lab itself. A stand-in that is too lenient would make every other scenario worthless.

pub mod hetzner;
mod k3s;
mod processes;
