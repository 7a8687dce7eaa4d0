//! Stand-ins for what runs in a cluster beside Kubernetes. Each repeats a pass, so a write that fails is tried again.

pub mod cilium;
pub mod commands;
pub mod local_path;
mod pod_network;
pub mod routes;
pub mod service_lb;

use std::time::Duration;

use anyhow::Result;
use serde_json::Value;

use crate::json::Json;

const PAUSE: Duration = Duration::from_millis(200);

async fn repeat(mut pass: impl AsyncFnMut() -> Result<()>) {
    loop {
        let _ = pass().await;
        tokio::time::sleep(PAUSE).await;
    }
}

/// A Node's addresses of one type.
fn addresses<'n>(node: &'n Value, kind: &str) -> Vec<&'n str> {
    let listed = node["status"]["addresses"].items().iter().filter(|address| address["type"] == kind);
    listed.map(|address| address["address"].text()).collect()
}
