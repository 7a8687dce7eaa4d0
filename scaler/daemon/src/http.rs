//! The scaler's one port: metrics, probes, and the agent's binaries for new machines.

use std::{future::ready, net::SocketAddr, path::PathBuf};

use anyhow::{Context, Result};
use axum::{
    Router,
    body::Body,
    http::{StatusCode, header::CONTENT_TYPE},
    routing::get,
};
use muster_shared::sha256_hex;
use tokio::{fs::File, net::TcpListener};
use tokio_util::io::ReaderStream;

use crate::{hetzner::Hetzner, metrics::Metrics};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub async fn serve(
    address: SocketAddr,
    metrics: Metrics,
    hetzner: impl Hetzner,
    agents: Option<PathBuf>,
) -> Result<()> {
    let for_probes = metrics.clone();
    let readiness = move || {
        for_probes.trouble().map_or((StatusCode::OK, "ok".into()), |trouble| (StatusCode::SERVICE_UNAVAILABLE, trouble))
    };
    let mut routes = Router::new()
        .route("/metrics", get(move || ready(([(CONTENT_TYPE, OPEN_METRICS)], metrics.render(hetzner.standing())))))
        .route("/readyz", get(move || ready(readiness())))
        .route("/healthz", get("ok"));
    if let Some(folder) = agents {
        let binaries = ["amd64", "arm64"].map(|arch| format!("muster-agent-linux-{arch}"));
        let present: Vec<_> = binaries.into_iter().filter(|name| folder.join(name).exists()).collect();
        anyhow::ensure!(
            !present.is_empty(),
            "{} holds no muster-agent-linux-amd64 or -arm64: correct --agent-dir",
            folder.display()
        );
        for name in present {
            let path = folder.join(&name);
            let checksum =
                sha256_hex(&std::fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?);
            routes = routes
                .route(&format!("/agent/{name}.sha256"), get(checksum + "\n"))
                .route(&format!("/agent/{name}"), get(move || download(path.clone())));
        }
    }
    let listener = TcpListener::bind(address)
        .await
        .with_context(|| format!("cannot listen on {address}: change --metrics-address"))?;
    tokio::spawn(axum::serve(listener, routes).into_future());
    Ok(())
}

/// In pieces, since a hundred servers may ask at once.
async fn download(path: PathBuf) -> Result<Body, StatusCode> {
    let file = File::open(path).await.map_err(|_| StatusCode::NOT_FOUND)?;
    Ok(Body::from_stream(ReaderStream::with_capacity(file, 64 << 10)))
}
