//! The objects that earlier releases stored, from `tests/upgrade`, lose nothing in today's types.

#![cfg(test)]

use muster_shared::{
    resources::{Machine, NodePool, NodeProfile},
    values::Period,
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

const SAMPLES: [&str; 2] =
    [include_str!("../../tests/upgrade/5d789f9/settled.json"), include_str!("../../tests/upgrade/5d789f9/busy.json")];

/// The paths in `stored` at which `written` has something else. It may have more.
fn lost(path: &str, stored: &Value, written: &Value) -> Vec<String> {
    match stored {
        Value::Object(fields) => {
            fields.iter().flat_map(|(name, field)| lost(&format!("{path}.{name}"), field, &written[name])).collect()
        }
        Value::Array(items) => {
            items.iter().enumerate().flat_map(|(at, item)| lost(&format!("{path}[{at}]"), item, &written[at])).collect()
        }
        _ if means_the_same(stored, written) => Vec::new(),
        _ => vec![format!("{path}: {stored} became {written}")],
    }
}

/// A number may have been quoted, and a period has several spellings.
fn means_the_same(stored: &Value, written: &Value) -> bool {
    let number = |value: &Value| value.as_f64().or_else(|| value.as_str()?.parse().ok());
    let period = |value: &Value| value.as_str()?.parse::<Period>().ok();
    stored == written
        || (written.is_number() && number(stored) == number(written))
        || (period(stored).is_some() && period(stored) == period(written))
}

fn assert_opens_whole<T: Serialize + DeserializeOwned>(kind: &str) {
    for sample in SAMPLES {
        let list: Value = serde_json::from_str(sample).unwrap();
        let objects: Vec<_> = list["items"].as_array().unwrap().iter().filter(|it| it["kind"] == kind).collect();
        assert!(!objects.is_empty(), "a sample has no {kind}");
        for stored in objects {
            let read: T = serde_json::from_value(stored.clone()).unwrap();
            let name = stored["metadata"]["name"].as_str().unwrap();
            assert_eq!(lost(name, stored, &serde_json::to_value(read).unwrap()), [""; 0]);
        }
    }
}

#[test]
fn stored_machines_open_whole() {
    assert_opens_whole::<Machine>("Machine");
}

#[test]
fn stored_pools_open_whole() {
    assert_opens_whole::<NodePool>("NodePool");
}

#[test]
fn stored_profiles_open_whole() {
    assert_opens_whole::<NodeProfile>("NodeProfile");
}

#[test]
fn a_dropped_or_changed_field_is_noticed() {
    let (stored, written) = (json!({"a": [{"b": 1}], "c": 2, "d": 3}), json!({"a": [{}], "c": 2, "d": 4, "e": 5}));
    assert_eq!(lost("", &stored, &written), [".a[0].b: 1 became null", ".d: 3 became 4"]);
}
