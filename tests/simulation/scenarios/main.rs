//! Scenarios that run the real scaler on a paused clock, one module a subject.

mod cloud_faults;
mod consolidation;
mod draining;
mod explaining;
mod never_deleted;
mod pools;
mod repair;
mod resilience;
mod scale_down;
mod setup;
mod steering;
mod storms;
