//! The manual's examples, as the API server takes them.

use std::fs;
use std::path::Path;

use muster_lab::Lab;

/// Fenced YAML, and what a shell example feeds to `kubectl apply`. Helm values and the like have no `apiVersion`.
fn manifests(page: &str) -> Vec<&str> {
    let between = |start: &'static str, end: &'static str| {
        page.split(start).skip(1).filter_map(move |rest| Some(rest.split_once(end)?.0))
    };
    let fed = between("<<END\n", "\nEND").chain(between("<<EOF\n", "\nEOF")).chain(between("<<'EOF'\n", "\nEOF"));
    between("```yaml\n", "```").chain(fed).filter(|text| text.contains("apiVersion")).collect()
}

#[tokio::test]
async fn every_manifest_in_the_manual_is_accepted() {
    let lab = Lab::options().without_scaler().start().await;
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let files = [root.join("docs"), root].into_iter().flat_map(|folder| fs::read_dir(folder).unwrap());
    let (file, mut tried) = (lab.folder().join("example.yaml"), 0);
    for page in files.map(|entry| entry.unwrap().path()).filter(|path| path.extension().is_some_and(|it| it == "md")) {
        // Only k3s itself serves this kind.
        for manifest in
            manifests(&fs::read_to_string(&page).unwrap()).iter().filter(|it| !it.contains("kind: HelmChart"))
        {
            fs::write(&file, manifest).unwrap();
            let output =
                lab.kubectl(&["apply", "--dry-run=server", "--validate=strict", "-f", &file.to_string_lossy()]).await;
            assert_eq!(output.code, 0, "{}: {}\n{manifest}", page.display(), output.stderr);
            tried += 1;
        }
    }
    assert!(tried >= 5, "only {tried} examples were found");
}
