//! The verdict, from Hetzner's ledger and the API server's audit log.

use std::collections::BTreeSet;

use jiff::Timestamp;
use muster_lab::cluster::Write;
use muster_lab::{Json, Lab, SCALER};
use serde_json::Value;

fn writes_since(lab: &Lab, began: Timestamp) -> Vec<Write> {
    lab.cluster.audit().into_iter().filter(|write| write.at >= began).collect()
}

fn sorted<'a>(names: impl IntoIterator<Item = &'a str>) -> Vec<&'a str> {
    let mut names = Vec::from_iter(names);
    names.sort_unstable();
    names
}

/// Who evicted this pod.
pub fn evictors(lab: &Lab, pod: &str) -> Vec<String> {
    let is_eviction = |write: &Write| write.resource == "pods/eviction" && write.name == pod && write.succeeded();
    let users: BTreeSet<_> = lab.cluster.audit().into_iter().filter(is_eviction).map(|write| write.user).collect();
    users.into_iter().collect()
}

/// Nothing has happened but what the `inherited` Machines were about to do, of which some were `leaving`.
pub async fn assert_undisturbed(lab: &Lab, began: Timestamp, inherited: &[Value], leaving: &[&str]) {
    assert_servers(lab, began, inherited, leaving);
    let is_about_leaving = |write: &Write| leaving.contains(&write.name.trim_start_matches("on-"));
    for write in writes_since(lab, began).iter().filter(|write| !is_about_leaving(write)) {
        let spec = &write.body["spec"];
        let disturbs = match write.resource.as_str() {
            "machines" => write.verb == "create" || write.verb == "delete" || spec["removal"].is_object(),
            "nodes" => write.verb == "delete" || spec["unschedulable"] == true,
            "pods" => write.verb == "delete" && write.name.starts_with("on-"),
            "pods/eviction" => true,
            _ => false,
        };
        assert!(!disturbs, "{write:?}");
    }
    for name in leaving {
        assert_eq!(evictors(lab, &format!("on-{name}")), [format!("system:node:{name}")]);
    }
    // Nor is anything about to be replaced.
    for pool in lab.list("nodepools").await {
        assert!(pool["status"]["outdated"].items().is_empty(), "{pool}");
    }
    let plan = lab.plan(&[]).await;
    assert!(plan["create"] == Value::Array(vec![]) && plan["remove"] == Value::Array(vec![]), "{plan}");
}

fn assert_servers(lab: &Lab, began: Timestamp, inherited: &[Value], leaving: &[&str]) {
    let bought = inherited.iter().filter(|machine| machine["spec"]["server"].is_object()).map(Json::name);
    let (running, deleted) = (lab.servers(), lab.hetzner.deleted());
    let ever_made = running.iter().chain(&deleted).map(|server| server.name.as_str());
    assert_eq!(sorted(ever_made), sorted(bought), "the servers that were ever made");
    assert_eq!(sorted(deleted.iter().map(|server| server.name.as_str())), sorted(leaving.iter().copied()));

    // So none was reset, switched off or labelled anew, and no placement group was made or deleted.
    for call in lab.hetzner.ledger().iter().filter(|call| call.at >= began && call.method != "GET") {
        let is_deletion = deleted.iter().any(|server| call.is("DELETE", &format!("/servers/{}", server.id)));
        assert!(is_deletion || call.is("POST", "/servers"), "{} {}", call.method, call.path);
    }
}

pub fn assert_no_right_is_missing(lab: &Lab, began: Timestamp) {
    let by_muster = |write: &Write| write.user == SCALER || write.user.starts_with("system:node:");
    let mut refused = writes_since(lab, began);
    refused.retain(|write| by_muster(write) && write.code == 403);
    assert!(refused.is_empty(), "{refused:?}");
}

/// Leaves what the earlier release stored in the lab's folder, as a sample for `tests/upgrade`.
pub async fn save_objects(lab: &Lab) {
    let kinds = "machines,nodepools,nodeprofiles,nodes,pods,poddisruptionbudgets,namespaces,csinodes";
    let output = lab.kubectl(&["get", kinds, "-o", "json"]).await;
    assert_eq!(output.code, 0, "{}", output.stderr);
    let list: Value = serde_json::from_str(&output.stdout).unwrap();
    let lines: Vec<_> = list["items"].items().iter().map(Value::to_string).collect();
    let text = format!("{{\"apiVersion\": \"v1\", \"kind\": \"List\", \"items\": [\n{}\n]}}\n", lines.join(",\n"));
    std::fs::write(lab.folder().join("busy.json"), text).unwrap();
}
