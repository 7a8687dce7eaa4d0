//! A read-only container registry with one image, after the OCI distribution specification.

use std::path::Path;

use anyhow::{Context, Result};
use axum::Router;
use axum::body::Bytes;
use axum::routing::get;
use muster_lab::json::sha256;
use muster_lab::process::Task;
use serde_json::{Value, json};

use crate::network::GATEWAY;

/// Busybox, which is the pause container too.
pub const IMAGE: &str = "registry.test/busybox:1";
const PORT: u16 = 5000;
const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";

/// The contents of a registries.yaml that leads here.
pub fn settings() -> Value {
    json!({"mirrors": {"registry.test": {"endpoint": [format!("http://{GATEWAY}:{PORT}")]}}})
}

pub async fn start(layer: &Path) -> Result<Task> {
    let layer = Bytes::from(std::fs::read(layer).with_context(|| format!("cannot read {}", layer.display()))?);
    let config = json!({
        "architecture": "amd64", "os": "linux", "config": {"Env": ["PATH=/bin"], "Cmd": ["sleep", "inf"]},
        "rootfs": {"type": "layers", "diff_ids": [digest(&layer)]},
    });
    let config = Bytes::from(config.to_string());
    let describe = |kind: &str, blob: &Bytes| {
        let media_type = format!("application/vnd.oci.image.{kind}");
        json!({"mediaType": media_type, "digest": digest(blob), "size": blob.len()})
    };
    let manifest = json!({
        "schemaVersion": 2, "mediaType": MANIFEST,
        "config": describe("config.v1+json", &config), "layers": [describe("layer.v1.tar", &layer)],
    });
    let manifest = Bytes::from(manifest.to_string());

    let mut router = Router::new();
    for (path, content_type, contents) in [
        ("manifests/1".to_owned(), MANIFEST, manifest.clone()),
        (format!("manifests/{}", digest(&manifest)), MANIFEST, manifest),
        (format!("blobs/{}", digest(&config)), "application/octet-stream", config),
        (format!("blobs/{}", digest(&layer)), "application/octet-stream", layer),
    ] {
        let headers = [("content-type", content_type.to_owned()), ("docker-content-digest", digest(&contents))];
        router = router.route(&format!("/v2/busybox/{path}"), get((headers, contents)));
    }
    let listener = tokio::net::TcpListener::bind((GATEWAY, PORT)).await?;
    Ok(Task::spawn(async move {
        let _ = axum::serve(listener, router).await;
    }))
}

fn digest(blob: &Bytes) -> String {
    format!("sha256:{}", sha256(blob))
}
