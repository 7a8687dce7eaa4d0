//! The committed CRDs are generated from the Rust types.

#![cfg(test)]

use std::{env, fs};

use muster_shared::resources::definitions;
use serde_json::Value;

const COMMITTED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../packaging/manifests/crds.yaml");

#[test]
fn the_committed_definitions_are_current() {
    let documents = definitions().map(|crd| format!("---\n{}", serde_saphyr::to_string(&crd).unwrap()));
    let generated = format!("# Generated from shared/src/resources by `make crds`.\n{}", documents.concat());
    if env::var_os("MUSTER_WRITE_CRDS").is_some() {
        fs::write(COMMITTED, &generated).unwrap();
    }
    assert!(fs::read_to_string(COMMITTED).unwrap() == generated, "crds.yaml is out of date: run `make crds`");
}

fn undescribed(path: &str, schema: &Value, found: &mut Vec<String>) {
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        let path = format!("{path}.{name}");
        if field["description"].as_str().is_none_or(str::is_empty) {
            found.push(path.clone());
        }
        for inner in [field, &field["items"], &field["additionalProperties"]] {
            undescribed(&path, inner, found);
        }
    }
}

#[test]
fn every_field_is_described() {
    let mut found = Vec::new();
    for crd in definitions() {
        let schema = serde_json::to_value(&crd.spec.versions[0].schema).unwrap();
        assert!(schema["openAPIV3Schema"]["properties"]["spec"]["properties"].is_object(), "{schema}");
        undescribed(&crd.spec.names.kind, &schema["openAPIV3Schema"], &mut found);
    }
    assert_eq!(found, [""; 0]);
}
