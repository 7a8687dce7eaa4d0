//! Reading objects as they are on the wire.
//!
//! The lab uses none of Muster's types, so a mistake in them cannot cancel itself out.

use serde_json::Value;

/// Lookups that read a missing field as empty.
pub trait Json {
    fn text(&self) -> &str;
    fn items(&self) -> &[Value];
    /// The name of a Kubernetes or Hetzner object.
    fn name(&self) -> &str;
    /// `namespace/name`, or the bare name of a cluster-scoped object.
    fn key(&self) -> String;
    fn label(&self, key: &str) -> Option<&str>;
    /// A Node's taint with this key.
    fn taint(&self, key: &str) -> Option<&Value>;
    /// Whether a Node or Pod has the condition `Ready`.
    fn is_ready(&self) -> bool;
    fn is_deleting(&self) -> bool;
    /// The stage that an agent reports in this JSON patch.
    fn reported_stage(&self) -> Option<&str>;
    /// The node that a Pod is bound to.
    fn node(&self) -> &str;
}

impl Json for Value {
    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn items(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }

    fn name(&self) -> &str {
        self.get("metadata").unwrap_or(self)["name"].text()
    }

    fn key(&self) -> String {
        match self["metadata"]["namespace"].as_str() {
            Some(namespace) => format!("{namespace}/{}", self.name()),
            None => self.name().to_owned(),
        }
    }

    fn label(&self, key: &str) -> Option<&str> {
        self.get("metadata").unwrap_or(self)["labels"][key].as_str()
    }

    fn taint(&self, key: &str) -> Option<&Value> {
        self["spec"]["taints"].items().iter().find(|taint| taint["key"] == key)
    }

    fn is_ready(&self) -> bool {
        self["status"]["conditions"].items().iter().any(|it| it["type"] == "Ready" && it["status"] == "True")
    }

    fn is_deleting(&self) -> bool {
        self["metadata"]["deletionTimestamp"].is_string()
    }

    fn reported_stage(&self) -> Option<&str> {
        self.items().iter().find_map(|operation| operation["value"]["stage"].as_str())
    }

    fn node(&self) -> &str {
        self["spec"]["nodeName"].text()
    }
}

/// The present time as Kubernetes and Hetzner write it.
pub fn now() -> String {
    format!("{:.0}", jiff::Timestamp::now())
}

/// SHA-256 in lower-case hex.
pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(ring::digest::digest(&ring::digest::SHA256, bytes.as_ref()))
}

/// Random lower-case hex digits.
pub fn random_hex(digits: usize) -> String {
    (0..digits).map(|_| fastrand::digit(16)).collect()
}
