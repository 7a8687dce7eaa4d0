//! The resource reference is generated from the CRDs.

#![cfg(test)]

use std::{env, fs};

use muster_shared::resources::{API_VERSION, definitions};
use serde_json::Value;

const COMMITTED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/resources.md");
const WRITTEN_BY_USERS: [&str; 2] = ["NodePool", "NodeProfile"];

#[test]
fn the_committed_reference_is_current() {
    let generated = format!(
        "# Resources\n\n<!-- Generated from shared/src/resources by `make crds`. -->\n\n\
         These are the fields that you write. All kinds are cluster-scoped, and in `{API_VERSION}`. For what Muster\n\
         writes, use `kubectl explain`, as in `kubectl explain nodepool.status` or `kubectl explain mm.spec.server`.\n{}",
        definitions()
            .map(|crd| {
                let schema = serde_json::to_value(&crd.spec.versions[0].schema).unwrap();
                chapter(&crd.spec.names.kind, &schema["openAPIV3Schema"])
            })
            .concat()
    );
    if env::var_os("MUSTER_WRITE_CRDS").is_some() {
        fs::write(COMMITTED, &generated).unwrap();
    }
    assert!(fs::read_to_string(COMMITTED).unwrap() == generated, "resources.md is out of date: run `make crds`");
}

fn chapter(kind: &str, schema: &Value) -> String {
    let opening = format!("\n## {kind}\n\n{}\n", description(schema));
    if !WRITTEN_BY_USERS.contains(&kind) {
        return opening;
    }
    format!(
        "{opening}\n| Field of `spec` | Type | Default | Meaning |\n|---|---|---|---|\n{}",
        rows("", &schema["properties"]["spec"])
    )
}

fn rows(prefix: &str, schema: &Value) -> String {
    let row = |(name, field): (&String, &Value)| {
        let is_required = schema["required"].as_array().is_some_and(|names| names.iter().any(|it| it == name));
        let default = match &field["default"] {
            _ if is_required => "required".into(),
            Value::Null | Value::Object(_) => String::new(),
            value => format!("`{value}`"),
        };
        let own = format!("| `{prefix}{name}` | {} | {default} | {} |\n", type_of(field), description(field));
        let parts = [(".", field), ("[].", &field["items"]), (".*.", &field["additionalProperties"])];
        own + &parts.map(|(step, part)| rows(&format!("{prefix}{name}{step}"), part)).concat()
    };
    schema["properties"].as_object().into_iter().flatten().map(row).collect()
}

fn type_of(field: &Value) -> String {
    if let Some(choices) = field["enum"].as_array() {
        return choices.iter().filter_map(Value::as_str).map(|it| format!("`{it}`")).collect::<Vec<_>>().join(", ");
    }
    match field["type"].as_str() {
        Some("array") => format!("list of {}", type_of(&field["items"])),
        Some("object") if field["additionalProperties"].is_object() => {
            format!("map of {}", type_of(&field["additionalProperties"]))
        }
        Some(name) => name.into(),
        None => "number or string".into(),
    }
}

fn description(field: &Value) -> String {
    let text = field["description"].as_str().unwrap_or_default();
    text.replace('\n', " ").replace('|', "\\|").replace('*', "\\*").replace('<', "&lt;")
}
