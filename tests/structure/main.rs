//! Imports point one way, so that there is an order in which to read the code.

mod circles;
mod modules;

use std::{collections::BTreeSet, path::Path, process::Command};

use serde_json::Value;

/// The scaler's crates, each with those of them that it may depend on.
const LAYERS: [(&str, &[&str]); 6] = [
    ("muster-model", &[]),
    ("muster-planner", &["muster-model"]),
    ("muster-lifecycle", &["muster-model"]),
    ("muster-providers", &["muster-model"]),
    ("muster-daemon", &["muster-model", "muster-planner", "muster-lifecycle", "muster-providers"]),
    ("muster", &["muster-model", "muster-planner", "muster-lifecycle", "muster-providers", "muster-daemon"]),
];
/// These decide, and know neither the command line nor a provider.
const PURE: [&str; 3] = ["muster-model", "muster-planner", "muster-lifecycle"];

fn workspace() -> Value {
    let cargo = std::env::var("CARGO").unwrap_or("cargo".into());
    let output =
        Command::new(cargo).args(["metadata", "--no-deps", "--offline", "--format-version=1"]).output().unwrap();
    assert!(output.status.success(), "cargo metadata: {}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

#[test]
fn no_modules_import_each_other_in_a_circle() {
    let workspace = workspace();
    let root = Path::new(text(&workspace["workspace_root"]));
    let read = |file: &Path| std::fs::read_to_string(root.join(file)).ok();
    let mut found = Vec::new();
    for package in list(&workspace["packages"]) {
        for target in list(&package["targets"]) {
            let file = Path::new(text(&target["src_path"])).strip_prefix(root).unwrap();
            found.extend(circles::find(&modules::parse(file, &read)));
        }
    }
    assert!(found.is_empty(), "move what both sides need to a file of its own:\n{}", found.join("\n"));
}

#[test]
fn the_scalers_crates_depend_on_each_other_one_way() {
    let mut wrong = Vec::new();
    for package in list(&workspace()["packages"]) {
        let name = text(&package["name"]);
        let Some((_, allowed)) = LAYERS.iter().find(|(layer, _)| *layer == name) else {
            let is_of_scaler = text(&package["manifest_path"]).rsplit('/').nth(2) == Some("scaler");
            assert!(!is_of_scaler, "{name} is a crate of the scaler: add it to LAYERS");
            continue;
        };
        for dependency in list(&package["dependencies"]).iter().filter(|dependency| dependency["kind"] != "dev") {
            let dependency = text(&dependency["name"]);
            let is_own = dependency.starts_with("muster") && dependency != "muster-shared";
            let is_impure = PURE.contains(&name) && ["clap", "hcloud"].contains(&dependency);
            if is_impure || (is_own && !allowed.contains(&dependency)) {
                wrong.push(format!("{name} must not depend on {dependency}"));
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

fn circles_of(files: &[(&str, &str)]) -> Vec<String> {
    let read = |file: &Path| files.iter().find(|(name, _)| Path::new(name) == file).map(|(_, text)| text.to_string());
    let found: BTreeSet<String> = circles::find(&modules::parse(Path::new("lib.rs"), &read));
    found.into_iter().collect()
}

#[test]
fn a_circle_is_found_however_the_import_is_written() {
    for b in [
        "use crate::{a::{self, A as Other}};",
        "fn f() -> super::a::A {}",
        "use crate::A;",
        "use super::*; fn f(_: A) {}",
        "use crate::a; fn f() { dbg!(1, a::A::new()); }",
    ] {
        let root = "mod a; mod b; pub use a::*;";
        let files = [("lib.rs", root), ("a.rs", "struct A(crate::b::B);"), ("b.rs", &format!("struct B; {b}"))];
        assert_eq!(circles_of(&files), ["a.rs uses B of b.rs, which uses A of a.rs"], "{b}");
    }
}

#[test]
fn reexports_and_unit_tests_make_no_circle_until_the_parent_uses_its_child() {
    let child = ("a.rs", "pub struct A(super::Root);");
    let root = "mod a; pub use a::A; struct Root; #[cfg(test)] mod tests { use super::A; }";
    assert_eq!(circles_of(&[("lib.rs", root), child]), [""; 0]);
    let root = format!("{root} fn f(_: A) {{}}");
    assert_eq!(circles_of(&[("lib.rs", &root), child]), ["a.rs uses Root of lib.rs, which uses A of a.rs"]);
}

#[test]
fn folders_count_as_wholes() {
    let files = [
        ("lib.rs", "mod a; mod b;"),
        ("a/mod.rs", "mod low; mod high;"),
        ("a/low.rs", "struct Low;"),
        ("a/high.rs", "use crate::b::B;"),
        ("b.rs", "struct B(crate::a::low::Low);"),
    ];
    assert_eq!(circles_of(&files), ["a/ uses B of b.rs, which uses Low of a/"]);
}
