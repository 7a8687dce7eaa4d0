//! The node's drain of itself.

use std::time::Duration;

use anyhow::{Context, Result};
use jiff::Timestamp;
use kube::Client;
use muster_shared::{
    drain::{self, CordonCause},
    resources::DrainProgress,
};
use tracing::info;

/// The kubelet and several controllers write to a Node, so a change can lose a few times.
const CONFLICTS: usize = 5;

async fn cordon(client: &Client, node: &str, cause: CordonCause) -> Result<()> {
    despite_conflicts(|| drain::cordon(client, node, cause)).await.with_context(|| format!("cordoning Node {node}"))
}

pub async fn uncordon(client: &Client, node: &str, cause: CordonCause) -> Result<()> {
    info!("lifting the {} cordon", cause.as_str());
    despite_conflicts(|| drain::uncordon(client, node, cause)).await.with_context(|| format!("uncordoning Node {node}"))
}

async fn despite_conflicts<F: Future<Output = kube::Result<()>>>(change: impl Fn() -> F) -> kube::Result<()> {
    for _ in 0..CONFLICTS {
        match change().await {
            Err(kube::Error::Api(status)) if status.code == 409 => {}
            outcome => return outcome,
        }
    }
    change().await
}

/// Cordons, and evicts what can be evicted now.
pub async fn step(client: &Client, node: &str, cause: CordonCause, began: Timestamp) -> Result<DrainProgress> {
    cordon(client, node, cause).await?;
    drain::evict_step(client, node, began, Timestamp::now(), &[])
        .await
        .with_context(|| format!("evicting the pods of {node}"))
}

/// How long to wait before the next step, unless the drain is done.
pub fn pause_after(progress: &DrainProgress) -> Option<Duration> {
    if progress.remaining == 0 {
        return None;
    }
    let seconds = if progress.blocked_by.is_some() { 3 } else { 1 };
    Some(Duration::from_secs(seconds))
}

pub fn summary(progress: &DrainProgress) -> String {
    match &progress.blocked_by {
        Some(refusal) => format!("pods left: {}, held by {refusal}", progress.remaining),
        None => format!("pods left: {}", progress.remaining),
    }
}
