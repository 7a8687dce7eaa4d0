//! Scenarios that run the real scaler on a paused clock, one module a subject.

mod checks;
mod cloud_faults;
mod cluster_api;
mod consolidation;
mod draining;
mod explaining;
mod failed_servers;
mod history;
mod labels_and_taints;
mod lone_replicas;
mod never_deleted;
mod other_project;
mod pausing;
mod placement_groups;
mod pools;
mod priorities;
mod profiles;
mod repair;
mod rescaling;
mod resilience;
mod scale_down;
mod setup;
mod soak;
mod steering;
mod storms;
mod timing;
