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
         These are the fields that you write under `spec`, and [Recipes](recipes.md) has whole examples.\n\
         `[]` marks a list. Both kinds are cluster-scoped, and in `{API_VERSION}`. For types, deeper fields and\n\
         all that Muster writes, use `kubectl explain`, as in `kubectl explain nodepool.spec.node.reserved`.\n{}",
        definitions()
            .iter()
            .filter(|crd| WRITTEN_BY_USERS.contains(&crd.spec.names.kind.as_str()))
            .map(|crd| {
                let schema = serde_json::to_value(&crd.spec.versions[0].schema).unwrap();
                chapter(&crd.spec.names.kind, &schema["openAPIV3Schema"])
            })
            .collect::<String>()
    );
    if env::var_os("MUSTER_WRITE_CRDS").is_some() {
        fs::write(COMMITTED, &generated).unwrap();
    }
    assert!(fs::read_to_string(COMMITTED).unwrap() == generated, "resources.md is out of date: run `make crds`");
}

/// The plain fields come first. Each that has several fields of its own then gets a section.
fn chapter(kind: &str, schema: &Value) -> String {
    let spec = &schema["properties"]["spec"];
    let (groups, plain): (Vec<_>, Vec<_>) = fields(spec).partition(|(_, field)| fields(element(field)).count() > 2);
    let section = |(name, field): (&String, &Value)| {
        let rows = table(element(field), fields(element(field)));
        format!("\n### {}\n\n{}\n\n{rows}", title(name, field), description(field))
    };
    let sections: String = groups.into_iter().map(section).collect();
    format!("\n## {kind}\n\n{}\n\n{}{sections}", description(schema), table(spec, plain))
}

fn table<'s>(parent: &Value, fields: impl IntoIterator<Item = (&'s String, &'s Value)>) -> String {
    let row = |(name, field): (&String, &Value)| {
        let is_required = parent["required"].as_array().is_some_and(|names| names.iter().any(|it| it == name));
        let default = match &field["default"] {
            _ if is_required => " Required.".into(),
            Value::Null | Value::Object(_) => String::new(),
            value => format!(" Default: `{value}`."),
        };
        format!("| {} | {}{}{default} |\n", title(name, field), description(field), inner_fields(field))
    };
    format!("| Field | Meaning |\n|---|---|\n{}", fields.into_iter().map(row).collect::<String>())
}

fn title(name: &str, field: &Value) -> String {
    format!("`{name}{}`", if field["type"] == "array" { "[]" } else { "" })
}

/// Only their names, which is enough to ask `kubectl explain`.
fn inner_fields(field: &Value) -> String {
    let names: Vec<_> = fields(element(field)).map(|(name, _)| format!("`{name}`")).collect();
    if names.is_empty() { String::new() } else { format!(" Fields: {}.", names.join(", ")) }
}

fn fields(schema: &Value) -> impl Iterator<Item = (&String, &Value)> {
    schema["properties"].as_object().into_iter().flatten()
}

/// What a list holds, or else the field itself.
fn element(field: &Value) -> &Value {
    field.get("items").unwrap_or(field)
}

fn description(field: &Value) -> String {
    let text = field["description"].as_str().unwrap_or_default();
    text.replace('\n', " ").replace('|', "\\|").replace('*', "\\*").replace('<', "&lt;")
}
