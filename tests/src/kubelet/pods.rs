//! Pods start at once, and stop at once unless they ask for time.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use futures::StreamExt;
use serde_json::{Value, json};

use crate::api::{Api, Watch};
use crate::json::{Json, now};

/// A pod with this annotation takes so many seconds to stop, within its grace period. Changing
/// it to `0` lets a stopping pod go.
pub const STOP_SECONDS: &str = "lab.muster.k3s/stop-seconds";

const KNOWN_COMMANDS: [&str; 5] = ["httpd", "wget", "nslookup", "nc", "echo"];

/// Whether the pod is one for the stand-in in `controllers::commands`, and not for this one.
pub fn runs_known_commands(pod: &Value) -> bool {
    let is_known = |container: &Value| KNOWN_COMMANDS.contains(&container["args"][0].text());
    pod["spec"]["restartPolicy"] == "Never" && pod["spec"]["containers"].items().iter().all(is_known)
}

pub(super) async fn run(api: &Api, node: &str) {
    let mut watch = Watch::start(api, &format!("pods?fieldSelector=spec.nodeName={node}"));
    let mut stopping_since = HashMap::new();
    loop {
        let mut due = watch.next(Duration::from_secs(1), |pod| pod.is_deleting() || should_start(pod)).await;
        due.retain(|pod| {
            let uid = pod["metadata"]["uid"].text().to_owned();
            !pod.is_deleting() || stopping_since.entry(uid).or_insert_with(Instant::now).elapsed() >= time_to_stop(pod)
        });
        if !due.is_empty() {
            futures::stream::iter(due).for_each_concurrent(8, |pod| settle(api, pod)).await;
            // Lets the watch catch up with these writes, so that they are not repeated.
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }
}

fn should_start(pod: &Value) -> bool {
    let has_ended = ["Succeeded", "Failed"].contains(&pod["status"]["phase"].text());
    !pod.is_ready() && !has_ended && !runs_known_commands(pod)
}

fn time_to_stop(pod: &Value) -> Duration {
    let wanted = pod["metadata"]["annotations"][STOP_SECONDS].text().parse().unwrap_or(0);
    Duration::from_secs(pod["metadata"]["deletionGracePeriodSeconds"].as_u64().unwrap_or(0).min(wanted))
}

/// A write that fails is tried again on the next pass.
async fn settle(api: &Api, pod: Value) {
    if pod.is_deleting() {
        let options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": pod["metadata"]["uid"]}});
        let _ = api.delete_with("pods", &pod.key(), &options).await;
    } else {
        let _ = api.merge_status("pods", &pod.key(), running(&pod)).await;
    }
}

fn running(pod: &Value) -> Value {
    let now = now();
    let condition = |kind| json!({"type": kind, "status": "True", "lastTransitionTime": now});
    let container = |container: &Value| {
        json!({
            "name": container["name"], "image": container["image"], "imageID": "", "ready": true, "started": true,
            "restartCount": 0, "state": {"running": {"startedAt": now}},
        })
    };
    json!({
        "phase": "Running", "startTime": now,
        "conditions": (["Initialized", "ContainersReady", "Ready"].map(condition)),
        "containerStatuses": pod["spec"]["containers"].items().iter().map(container).collect::<Value>(),
    })
}
