//! The benchmarks that need the planner alone. `docs/performance.md` describes their inputs.
//!
//! Each prints rows for `muster-bench`: what, the target and the figure, with tabs between them.

#![allow(clippy::unwrap_used, reason = "the inputs are made here, and a figure from a wrong one is worthless")]

mod crowd;
mod day;
mod traffic;

use k8s_openapi::api::core::v1 as core;
use serde_json::{Value, json};

use crate::case::merge;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Benchmark {
    Planning,
    Bill,
}

impl Benchmark {
    pub fn run(self) {
        match self {
            Self::Planning => crowd::measure(),
            Self::Bill => day::measure(),
        }
    }
}

/// A pod that the scheduler has found no node for. `spec` is merged into its own.
fn waiting_pod(name: &str, (kind, app): (&str, &str), (millicores, mebibytes): (u32, u32), spec: Value) -> core::Pod {
    let requests = json!({"cpu": format!("{millicores}m"), "memory": format!("{mebibytes}Mi")});
    let owner = json!({"apiVersion": "v1", "kind": kind, "name": app, "uid": app, "controller": true});
    let mut pod = json!({
        "metadata": {"name": name, "namespace": "default", "labels": {"app": app}, "ownerReferences": [owner]},
        "spec": {"containers": [{"name": "main", "resources": {"requests": requests}}]},
        "status": {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]},
    });
    merge(&mut pod["spec"], spec);
    serde_json::from_value(pod).unwrap()
}
