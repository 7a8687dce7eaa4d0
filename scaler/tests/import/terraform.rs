use std::fs;

use serde_json::json;

use super::{assert_mentions, import, run, spec};

#[test]
fn pools_may_be_built_from_expressions() {
    let file = r#"
        variable "pools" {
          type    = map(object({ most = number, labels = optional(map(string), { tier = "low" }) }))
          default = { web = { most = 2 }, idle = { most = 0 } }
        }
        locals {
          sites = [{ names = ["fsn1", "hel1"] }]
        }
        module "k" {
          autoscaler_nodepools = concat([], flatten([for name, pool in var.pools : [
            for site in local.sites[0].names : {
              name        = format("%s-%s", name, site)
              server_type = site == "hel1" && !false ? "cax21" : try(pool.type, lookup({}, "a", "cx33"))
              location    = "${site}"
              max_nodes   = 1 + pool.most * 3 - 2 - 1
              labels      = merge(pool.labels, { site = upper(site) })
            }
          ] if pool.most > 0]))
        }"#;
    let (documents, notes) = import(&["kube-hetzner"], file).unwrap();
    assert_eq!(documents.len(), 2);
    assert_eq!(spec(&documents, "NodePool", "web-fsn1")["hetzner"]["serverTypes"], json!(["cx33"]));
    let pool = spec(&documents, "NodePool", "web-hel1");
    assert_eq!([&pool["max"], &pool["hetzner"]["serverTypes"]], [&json!(4), &json!(["cax21"])]);
    assert_eq!(pool["node"]["labels"], json!({"tier": "low", "site": "HEL1", "hcloud/node-group": "k3s-web-hel1"}));
    assert_mentions(&notes, &["var.pools has its default"]);
}

#[test]
fn a_fallback_is_not_taken_for_a_value_that_is_merely_unknown() {
    for most in ["try(var.most, 3)", "coalesce(var.most, 3)", "var.large ? 9 : 3", "lookup(var.most, \"a\", 3)"] {
        let file = format!("module \"k\" {{\nautoscaler_nodepools = [{{ name = \"a\", max_nodes = {most} }}]\n}}");
        assert_mentions(&import(&["kube-hetzner"], &file).unwrap_err(), &["max_nodes is worked out by Terraform from"]);
    }
}

#[test]
fn values_from_the_folder_and_from_var_files_beat_a_variables_default() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &str| {
        fs::write(folder.path().join(name), text).unwrap();
        folder.path().join(name).to_str().unwrap().to_owned()
    };
    let main = write(
        "kube.tf",
        r#"module "k" {
             preinstall_exec      = ["echo ${var.db_password}"]
             autoscaler_nodepools = [{ name = "a", server_type = "cx33", location = "fsn1", max_nodes = var.most }]
           }"#,
    );
    let most = |more: &[&str]| {
        let (documents, _) = run(&[&["import", "kube-hetzner", "-f", &main], more].concat(), "").unwrap();
        spec(&documents, "NodePool", "a")["max"].clone()
    };
    write("variables.tf", "variable \"most\" { default = 1 }\nvariable \"db_password\" {}");
    assert_eq!(most(&[]), 1);
    write("terraform.tfvars", "most = 0\ndb_password = \"hush\"");
    assert_eq!(most(&[]), 0);
    write("a.auto.tfvars.json", r#"{"most": 3}"#);
    assert_eq!(most(&[]), 3);
    assert_eq!(most(&["--var-file", &write("large.tfvars", "most = 4")]), 4);
}
