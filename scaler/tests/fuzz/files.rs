//! Whole files, through the real binary. It may refuse one, but must not crash or hang.

use std::{process::Stdio, time::Duration};

use fastrand::Rng;
use tokio::{process::Command, time::timeout};

use crate::{mutation::mutate, seeds};

const CATALOG: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/catalog.json");
const HANGS_AFTER: Duration = Duration::from_secs(120);

/// Each example must be accepted as it is.
async fn fuzz(command: &[&str], examples: &[&str]) {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("input");
    let run = async |input: &str| {
        std::fs::write(&file, input).unwrap();
        let mut muster = Command::new(env!("CARGO_BIN_EXE_muster"));
        muster.env_clear().args(command).arg("-f").arg(&file).stdin(Stdio::null()).kill_on_drop(true);
        match timeout(HANGS_AFTER, muster.output()).await.map(Result::unwrap) {
            Ok(output) => (output.status.code(), String::from_utf8_lossy(&output.stderr).into_owned()),
            Err(_) => (None, "it hangs".into()),
        }
    };
    for example in examples {
        let (code, error) = run(example).await;
        assert_eq!(code, Some(0), "{error}");
    }
    for seed in seeds() {
        let mut random = Rng::with_seed(seed);
        let input = mutate(random.choice(examples).unwrap(), &mut random);
        let (code, error) = run(&input).await;
        assert!(matches!(code, Some(0 | 1)), "seed {seed}: {error}\n{input}");
    }
}

macro_rules! samples {
    ($($name:literal),*) => { [$(include_str!(concat!("../import/", $name))),*] };
}

#[tokio::test]
async fn cluster_autoscaler() {
    let examples = samples!("cluster-autoscaler.yaml", "cases/helm-values.yaml");
    fuzz(&["import", "cluster-autoscaler"], &examples).await;
}

#[tokio::test]
async fn hetzner_k3s() {
    fuzz(
        &["import", "hetzner-k3s"],
        &samples!("hetzner-k3s.yaml", "cases/post-create-commands.yaml", "cases/scale-down-arguments.yaml"),
    )
    .await;
}

#[tokio::test]
async fn kube_hetzner() {
    let examples = samples!("kube.tf", "cases/kubelet-reservations.tf", "cases/per-node-settings.tf");
    fuzz(&["import", "kube-hetzner"], &examples).await;
}

#[tokio::test]
async fn cluster_api() {
    fuzz(&["import", "cluster-api"], &[include_str!("cluster.yaml")]).await;
}

#[tokio::test]
async fn plan() {
    fuzz(&["plan", "--catalog", CATALOG, "--now", "2027-01-04T09:00:00Z"], &[include_str!("cluster.yaml")]).await;
}
