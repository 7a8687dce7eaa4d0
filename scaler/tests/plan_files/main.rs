//! `muster plan -f` and `muster why -f`, through the real binary and with an empty environment.
#![cfg(test)]

mod as_applied;
mod plan;
mod why;

use std::{
    io::Write,
    process::{Command, Output, Stdio},
};

use serde_json::Value;

const CATALOG: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/catalog.json");

const POOL: &str = "\
apiVersion: muster.k3s/v1alpha1
kind: NodePool
metadata: {name: workers}
spec:
  min: 0
  max: 20
  hetzner: {serverTypes: [cx23, cx33], locations: [fsn1, hel1]}
";

fn run(input: impl AsRef<[u8]>, arguments: &[&str]) -> Output {
    run_command(&["plan"], input, arguments)
}

fn run_command(name: &[&str], input: impl AsRef<[u8]>, arguments: &[&str]) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_muster"));
    command.env_clear().args(name).args(["-f", "-", "--catalog", CATALOG]).args(arguments);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_ref()).unwrap();
    child.wait_with_output().unwrap()
}

fn plan(input: impl AsRef<[u8]>) -> Value {
    let output = run(input, &["-o", "json"]);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

/// The plan for the pool and these further documents.
fn plan_with(documents: &[&str]) -> Value {
    plan([&[POOL], documents].concat().join("\n---\n"))
}

fn each<'p>(plan: &'p Value, list: &str, field: &str) -> Vec<&'p Value> {
    plan[list].as_array().unwrap().iter().map(|entry| &entry[field]).collect()
}

fn bought_for(plan: &Value) -> Vec<&str> {
    let pods = each(plan, "create", "pods").into_iter().flat_map(|pods| pods.as_array().unwrap());
    let mut pods: Vec<_> = pods.map(|pod| pod.as_str().unwrap()).collect();
    pods.sort_unstable();
    pods
}

/// `spec` and `pod` are further fields, each followed by a comma.
fn workload(kind: &str, name: &str, spec: &str, pod: &str) -> String {
    let group = if kind == "Job" { "batch" } else { "apps" };
    let template =
        format!("{{metadata: {{labels: {{app: {name}}}}}, spec: {{{pod} containers: [{}]}}}}", container("0.5"));
    let spec = format!("{{{spec} selector: {{matchLabels: {{app: {name}}}}}, template: {template}}}");
    format!("{{apiVersion: {group}/v1, kind: {kind}, metadata: {{name: {name}}}, spec: {spec}}}")
}

fn container(cpu: &str) -> String {
    format!("{{name: main, resources: {{requests: {{cpu: {cpu}}}}}}}")
}

fn pod(metadata: &str, spec: &str, cpu: &str) -> String {
    format!(
        "{{apiVersion: v1, kind: Pod, metadata: {{{metadata}}}, spec: {{{spec} containers: [{}]}}}}",
        container(cpu)
    )
}

fn owned_by(kind: &str, name: &str) -> String {
    format!("ownerReferences: [{{apiVersion: apps/v1, kind: {kind}, name: {name}, uid: u, controller: true}}]")
}
