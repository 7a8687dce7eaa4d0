//! The API server's record of who changed what.

use std::path::Path;

use serde_json::{Value, json};

use crate::json::Json;
use crate::process::read_log;

/// Every write but heartbeats. Bodies are kept for Nodes, Machines and bindings, never for Secrets.
pub fn policy() -> Value {
    json!({
        "apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"],
        "rules": [
            {"level": "None", "verbs": ["get", "list", "watch"]},
            {"level": "None", "users": ["system:apiserver"]},
            {"level": "None", "resources": [{"group": "coordination.k8s.io"}]},
            {"level": "Request", "resources": [
                {"group": "", "resources": ["nodes", "pods/binding"]},
                {"group": "muster.k3s", "resources": ["machines", "machines/status"]},
            ]},
            {"level": "Metadata"},
        ],
    })
}

/// One request to change something.
#[derive(Clone, Debug)]
pub struct Write {
    pub at: jiff::Timestamp,
    pub user: String,
    /// The client's `User-Agent`.
    pub agent: String,
    pub verb: String,
    /// The plural, with any subresource: `pods/eviction`.
    pub resource: String,
    pub name: String,
    pub code: u64,
    pub body: Value,
}

impl Write {
    pub fn succeeded(&self) -> bool {
        self.code < 300
    }
}

pub fn read(log: &Path) -> Vec<Write> {
    let parse = |line: &str| {
        let mut event: Value = serde_json::from_str(line).ok()?;
        let body = event["requestObject"].take();
        let object = &event["objectRef"];
        let resource = format!("{}/{}", object["resource"].text(), object["subresource"].text());
        Some(Write {
            at: event["requestReceivedTimestamp"].text().parse().ok()?,
            user: event["user"]["username"].text().to_owned(),
            agent: event["userAgent"].text().to_owned(),
            verb: event["verb"].text().to_owned(),
            resource: resource.trim_end_matches('/').to_owned(),
            name: object["name"].text().to_owned(),
            code: event["responseStatus"]["code"].as_u64()?,
            body,
        })
    };
    let mut writes: Vec<_> = read_log(log).lines().filter_map(parse).collect();
    writes.sort_by_key(|write| write.at);
    writes
}
