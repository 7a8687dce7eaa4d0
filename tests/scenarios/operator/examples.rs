//! The manual's examples, as the API server and the planner take them.

use std::fs;
use std::path::Path;

use muster_lab::{Json, Lab, manifest};
use serde_json::{Value, json};

/// Fenced YAML, and what a shell example feeds to `kubectl apply`. Helm values and the like have no `apiVersion`.
fn manifests(page: &str) -> Vec<&str> {
    let between = |start: &'static str, end: &'static str| {
        page.split(start).skip(1).filter_map(move |rest| Some(rest.split_once(end)?.0))
    };
    let fed = between("<<END\n", "\nEND").chain(between("<<EOF\n", "\nEOF")).chain(between("<<'EOF'\n", "\nEOF"));
    between("```yaml\n", "```").chain(fed).filter(|text| text.contains("apiVersion")).collect()
}

/// Plans the example's pools with a `min` above their members, and with no CX or CAX type to be had. Counts them.
async fn assert_buys_without_cx_and_cax(lab: &Lab, example: &str) -> usize {
    let mut catalog: Value = serde_json::from_str(muster_lab::hetzner::CATALOG).unwrap();
    let is_sold_out = |name: &str| name.starts_with("cx") || name.starts_with("cax");
    catalog["server_types"].as_array_mut().unwrap().retain(|server_type| !is_sold_out(server_type.name()));
    let [pool_file, catalog_file] = ["pool.json", "sold-out.json"].map(|name| lab.folder().join(name));
    fs::write(&catalog_file, catalog.to_string()).unwrap();
    let mut planned = 0;
    for mut pool in serde_saphyr::from_multiple::<Value>(example).unwrap() {
        if pool["kind"] != "NodePool" || pool["spec"]["hetzner"].is_null() {
            continue;
        }
        let members = pool["spec"]["members"].items().len();
        pool["spec"]["min"] = json!(members + 1);
        // A server with 4 GiB, since the smallest that is left would fit almost any budget.
        let pod = "spec: {tolerations: [{operator: Exists}], resources: {requests: {memory: 3Gi}}}";
        fs::write(&pool_file, format!("{pool}\n{}", manifest::pod("app", "1", pod))).unwrap();
        let plan = lab.plan(&["-f", &pool_file.to_string_lossy(), "--catalog", &catalog_file.to_string_lossy()]).await;
        let is_served = plan["create"].items().len() > members && plan["unplaceable"].items().is_empty();
        assert!(is_served, "this example needs a second family of types, or a larger budget:\n{example}\n{plan:#}");
        planned += 1;
    }
    planned
}

#[tokio::test]
async fn every_manifest_in_the_manual_is_accepted_and_every_pool_survives_a_stock_out() {
    let lab = Lab::options().without_scaler().start().await;
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let files = [root.join("docs"), root].into_iter().flat_map(|folder| fs::read_dir(folder).unwrap());
    let (file, mut tried, mut pools) = (lab.folder().join("example.yaml"), 0, 0);
    for page in files.map(|entry| entry.unwrap().path()).filter(|path| path.extension().is_some_and(|it| it == "md")) {
        // Only k3s itself serves this kind.
        for manifest in
            manifests(&fs::read_to_string(&page).unwrap()).iter().filter(|it| !it.contains("kind: HelmChart"))
        {
            fs::write(&file, manifest).unwrap();
            let output =
                lab.kubectl(&["apply", "--dry-run=server", "--validate=strict", "-f", &file.to_string_lossy()]).await;
            assert_eq!(output.code, 0, "{}: {}\n{manifest}", page.display(), output.stderr);
            pools += assert_buys_without_cx_and_cax(&lab, manifest).await;
            tried += 1;
        }
    }
    assert!(tried >= 5 && pools >= 5, "only {tried} examples with {pools} pools were found");
}
