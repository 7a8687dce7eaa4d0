use std::{collections::BTreeSet, fmt, sync::Arc};

use jiff::Timestamp;
use serde_json::Value;

use crate::json::Json;

pub type Object = Arc<Value>;

/// One write that took effect.
pub struct Change {
    pub version: u64,
    pub at: Timestamp,
    pub author: String,
    pub resource: &'static str,
    pub key: String,
    pub old: Option<Object>,
    pub new: Option<Object>,
}

/// Tickets are drawn from the system's randomness, and would make two runs of one seed read differently.
const UNSHOWN: [&str; 6] =
    ["resourceVersion", "generation", "observedGeneration", "lastTransitionTime", "recentPurchases", "tickets"];
const LONGEST_VALUE: usize = 300;

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { author, resource, key, .. } = self;
        match (&self.old, &self.new) {
            (_, Some(event)) if *resource == "events" => {
                let about = event.get("regarding").unwrap_or(&event["involvedObject"]);
                let note = event.get("note").unwrap_or(&event["message"]);
                write!(f, "{author}: event {} on {}: {}", event["reason"].text(), about["name"].text(), note.text())
            }
            (None, _) if *resource == "secrets" => write!(f, "{author}: creates a ticket"),
            _ if *resource == "secrets" => write!(f, "{author}: deletes a ticket"),
            (None, _) => write!(f, "{author}: creates {resource}/{key}"),
            (_, None) => write!(f, "{author}: removes {resource}/{key}"),
            (Some(old), Some(new)) => {
                write!(f, "{author}: changes {resource}/{key}:")?;
                write_differences(f, "", old, new)
            }
        }
    }
}

fn write_differences(f: &mut fmt::Formatter<'_>, field: &str, old: &Value, new: &Value) -> fmt::Result {
    if old == new || UNSHOWN.contains(&field) {
        return Ok(());
    }
    if old.is_object() && new.is_object() {
        let fields: BTreeSet<_> = [old, new].into_iter().flat_map(Value::as_object).flat_map(|it| it.keys()).collect();
        return fields.into_iter().try_for_each(|field| write_differences(f, field, &old[field], &new[field]));
    }
    let brief = |item: &Value| match field {
        "taints" => format!("{}:{}", item["key"].text(), item["effect"].text()),
        _ => format!("{}={} {}", item["type"].text(), item["status"].text(), item["reason"].text()).trim().to_owned(),
    };
    match field {
        "taints" | "conditions" => {
            write!(f, " {field}=[{}]", new.items().iter().map(brief).collect::<Vec<_>>().join(", "))
        }
        _ => write!(f, " {field}={:.LONGEST_VALUE$}", new.to_string().replace('"', "")),
    }
}
