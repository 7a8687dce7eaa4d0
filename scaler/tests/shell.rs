//! What a shell and kubectl need of `muster`.
#![cfg(test)]

use std::process::Command;

fn output(program: &str, arguments: &[&str]) -> (Option<i32>, String) {
    let output = Command::new(program).env_clear().args(arguments).output().unwrap();
    (output.status.code(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[test]
fn completions_know_commands_and_their_flags() {
    for shell in ["bash", "zsh", "fish"] {
        let (code, script) = output(env!("CARGO_BIN_EXE_muster"), &["completions", shell]);
        assert!(code == Some(0) && script.contains("teardown") && script.contains("orphans"), "{shell}: {script}");
    }
}

#[test]
fn the_kubectl_plugin_is_muster_in_output_and_exit_status() {
    for (arguments, code) in
        [(["plan", "--help"], 0), (["teardown", "--yes"], 1), (["teardown", "--cluster-uid=a,b"], 2)]
    {
        let plugin = output(env!("CARGO_BIN_EXE_kubectl-muster"), &arguments);
        assert_eq!(plugin, output(env!("CARGO_BIN_EXE_muster"), &arguments));
        assert_eq!(plugin.0, Some(code), "{}", plugin.1);
    }
}

#[test]
fn the_manifests_are_built_in_and_the_policies_come_before_the_rights() {
    let (code, text) = output(env!("CARGO_BIN_EXE_muster"), &["manifests"]);
    let objects: Vec<serde_json::Value> = serde_saphyr::from_multiple(&text).unwrap();
    let first = |kind: &str| objects.iter().position(|object| object["kind"] == kind).unwrap();
    assert_eq!((code, first("ValidatingAdmissionPolicy")), (Some(0), 0));
    assert!(first("CustomResourceDefinition") < first("Namespace") && first("Namespace") < first("RoleBinding"));
}

#[test]
fn a_malformed_kubeconfig_is_not_quoted() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "users:\n- name: admin\n  user:\n    token: hidden\n   client-key-data: hidden\n").unwrap();
    let (muster, path) = (env!("CARGO_BIN_EXE_muster"), file.path().to_str().unwrap());
    let by_variable = output("/usr/bin/env", &[&format!("KUBECONFIG={path}"), muster, "tickets"]);
    for (code, said) in [output(muster, &["tickets", "--kubeconfig", path]), by_variable] {
        assert!(code == Some(1) && said.contains("line 5") && !said.contains("hidden"), "{said}");
    }
}
