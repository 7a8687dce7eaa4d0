//! The quick form, which needs no earlier release: what one stored, from `tests/upgrade`.

use std::process::Command;

use muster_lab::binaries::built;
use muster_lab::manifest::merge;
use muster_lab::{Json, Lab};
use serde_json::{Value, json};

const TESTS: &str = env!("CARGO_MANIFEST_DIR");

fn path(sample: &str) -> String {
    format!("{TESTS}/upgrade/5d789f9/{sample}")
}

/// Its NodePools, NodeProfiles and Machines.
fn resources(sample: &str) -> Vec<Value> {
    let list: Value = serde_json::from_slice(&std::fs::read(path(sample)).unwrap()).unwrap();
    list["items"].items().iter().filter(|it| it["apiVersion"] == "muster.k3s/v1alpha1").cloned().collect()
}

#[tokio::test]
async fn todays_schemas_accept_every_stored_object_and_drop_no_field() {
    let lab = Lab::options().without_scaler().start().await;
    for sample in ["settled.json", "busy.json"] {
        let resources = resources(sample);
        assert!(resources.len() >= 7, "{sample}");
        for stored in resources {
            let (plural, name) = (format!("{}s", stored["kind"].text().to_lowercase()), stored.name());
            let mut object = stored.clone();
            object["metadata"] = json!({"name": name});
            let mut served = lab.cluster.admin.create(&object).await.unwrap();
            if stored["status"].is_object() {
                served = lab.patch(&format!("{plural}/status"), name, json!({"status": stored["status"]})).await;
            }
            // New defaults may have been added. All that was stored is there if writing it again changes nothing.
            let mut rewritten = served.clone();
            merge(&mut rewritten, object);
            assert_eq!(served, rewritten);
            lab.delete(&plural, name).await;
        }
    }
}

fn plan(sample: &str, now: &str) -> Value {
    let mut muster = Command::new(built("muster").unwrap());
    muster.env_clear().args(["plan", "-o", "json", "--now", now, "-f", &path(sample)]);
    let output = muster.args(["--catalog", &format!("{TESTS}/fixtures/catalog.json")]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

fn machines<'a>(plan: &'a Value, list: &str) -> Vec<&'a str> {
    let mut names: Vec<_> = plan[list].as_array().unwrap().iter().map(|entry| entry["machine"].text()).collect();
    names.sort_unstable();
    names
}

#[test]
fn a_settled_cluster_is_left_as_it_is() {
    let plan = plan("settled.json", "2026-12-27T07:50:00Z");
    assert_eq!([&plan["create"], &plan["remove"]], [&json!([]); 2], "{plan}");
    assert_eq!(machines(&plan, "keep"), ["customer-a", "web-9md9t", "web-hdsw7", "web-tdxcp"]);
}

#[test]
fn in_a_busy_cluster_only_the_removals_that_had_begun_go_on() {
    let plan = plan("busy.json", "2026-12-29T03:19:38Z");
    assert_eq!(plan["create"], json!([]), "{plan}");
    assert_eq!(machines(&plan, "remove"), ["deleted-6wm2d", "unneeded-kss2t"]);
    assert_eq!(machines(&plan, "keep").len(), 8, "{plan}");
}
