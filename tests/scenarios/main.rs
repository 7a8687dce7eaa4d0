//! Scenarios that run Muster's real binaries on the lab, one module a subject.

mod agent;
mod arm64;
mod cloud_faults;
mod cluster_api;
mod differential;
mod explaining;
mod first_run;
mod install;
mod joining;
mod life_cycle;
mod never_deleted;
mod operator;
mod ordering;
mod pools;
mod repair;
mod resilience;
mod resources;
mod scale_down;
mod shell;
mod stand_ins;
mod steering;
mod trust;
mod upgrade;
