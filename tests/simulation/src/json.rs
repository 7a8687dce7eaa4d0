//! Reading objects as they are on the wire.

use jiff::Timestamp;
use muster_shared::values::Quantity;
use serde_json::Value;

/// Lookups that read a missing field as empty.
pub trait Json {
    fn text(&self) -> &str;
    fn items(&self) -> &[Value];
    fn time(&self) -> Option<Timestamp>;
    /// A quantity, in thousandths.
    fn millis(&self) -> u64;
    /// Whether this map has every entry of the other.
    fn includes(&self, other: &Value) -> bool;
    fn name(&self) -> &str;
    fn uid(&self) -> &str;
    /// `namespace/name`, or the bare name of a cluster-scoped object.
    fn key(&self) -> String;
    fn label(&self, key: &str) -> Option<&str>;
    fn annotation(&self, key: &str) -> Option<&str>;
    fn condition(&self, kind: &str) -> Option<&Value>;
    /// The reference to its controller.
    fn owner(&self) -> Option<&Value>;
    /// A Node's taint with this key.
    fn taint(&self, key: &str) -> Option<&Value>;
    /// Whether a Node or Pod has the condition `Ready`.
    fn is_ready(&self) -> bool;
    fn is_deleting(&self) -> bool;
    fn is_cordoned(&self) -> bool;
    /// Whether a Pod has run to its end.
    fn has_finished(&self) -> bool;
    /// Whether a Pod belongs to a DaemonSet.
    fn is_daemon(&self) -> bool;
    /// Whether a Pod tolerates this taint, and by which toleration.
    fn toleration(&self, taint: &Value) -> Option<&Value>;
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

    fn time(&self) -> Option<Timestamp> {
        self.as_str()?.parse().ok()
    }

    fn millis(&self) -> u64 {
        self.as_str().map_or(0, |text| text.parse::<Quantity>().unwrap().millis())
    }

    fn includes(&self, other: &Value) -> bool {
        other.as_object().into_iter().flatten().all(|(key, value)| self[key] == *value)
    }

    fn name(&self) -> &str {
        self["metadata"]["name"].text()
    }

    fn uid(&self) -> &str {
        self["metadata"]["uid"].text()
    }

    fn key(&self) -> String {
        match self["metadata"]["namespace"].as_str() {
            Some(namespace) => format!("{namespace}/{}", self.name()),
            None => self.name().to_owned(),
        }
    }

    fn label(&self, key: &str) -> Option<&str> {
        self["metadata"]["labels"][key].as_str()
    }

    fn annotation(&self, key: &str) -> Option<&str> {
        self["metadata"]["annotations"][key].as_str()
    }

    fn condition(&self, kind: &str) -> Option<&Value> {
        self["status"]["conditions"].items().iter().find(|condition| condition["type"] == kind)
    }

    fn owner(&self) -> Option<&Value> {
        self["metadata"]["ownerReferences"].items().iter().find(|owner| owner["controller"] == true)
    }

    fn taint(&self, key: &str) -> Option<&Value> {
        self["spec"]["taints"].items().iter().find(|taint| taint["key"] == key)
    }

    fn is_ready(&self) -> bool {
        self.condition("Ready").is_some_and(|ready| ready["status"] == "True")
    }

    fn is_deleting(&self) -> bool {
        self["metadata"]["deletionTimestamp"].is_string()
    }

    fn is_cordoned(&self) -> bool {
        self["spec"]["unschedulable"] == true
    }

    fn has_finished(&self) -> bool {
        matches!(self["status"]["phase"].text(), "Succeeded" | "Failed")
    }

    fn is_daemon(&self) -> bool {
        self.owner().is_some_and(|owner| owner["kind"] == "DaemonSet")
    }

    fn toleration(&self, taint: &Value) -> Option<&Value> {
        self["spec"]["tolerations"].items().iter().find(|toleration| {
            let covers = |field: &str| toleration[field].text().is_empty() || toleration[field] == taint[field];
            let has_value = toleration["operator"] == "Exists" || toleration["value"].text() == taint["value"].text();
            covers("key") && covers("effect") && has_value
        })
    }

    fn node(&self) -> &str {
        self["spec"]["nodeName"].text()
    }
}

/// Sets a field, or takes it away if the value is null.
pub fn set(object: &mut Value, field: &str, value: Value) {
    match (object.as_object_mut(), value) {
        (Some(fields), Value::Null) => drop(fields.remove(field)),
        (None, Value::Null) => {}
        (_, value) => object[field] = value,
    }
}

pub fn from_yaml(yaml: &str) -> Value {
    serde_saphyr::from_str(yaml).unwrap_or_else(|error| panic!("{yaml} is not YAML: {error}"))
}
