//! The benchmarks that need the planner alone. `docs/performance.md` describes their inputs.
//!
//! Each prints rows for `muster-bench`: what, the target and the figure, with tabs between them.

mod crowd;
mod day;
mod traffic;

use clap::Parser;
use k8s_openapi::api::core::v1 as core;
use muster_cases::merge;
use serde_json::{Value, json};

/// The benchmarks that need no lab. `make bench` runs them.
#[derive(Parser)]
#[command(name = "planner-bench", version)]
enum Benchmark {
    /// How long one plan for a large cluster takes
    Planning,
    /// What a replayed day costs
    Bill,
}

fn main() {
    match Benchmark::parse() {
        Benchmark::Planning => crowd::measure(),
        Benchmark::Bill => day::measure(),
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
