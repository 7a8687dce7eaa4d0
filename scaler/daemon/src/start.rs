//! Lets the scaler start while the API server restarts, as both do when a k3s server reboots.

use std::time::Duration;

use anyhow::Result;
use muster_shared::errors::describe;
use tokio::time::{Instant, sleep};
use tracing::warn;

use crate::metrics::Metrics;

/// After that the cause is more likely a wrong kubeconfig or missing rights, which an exit shows best.
const PATIENCE: Duration = Duration::from_secs(60);
const RETRY: Duration = Duration::from_secs(1);

/// Any error is tried again, since an API server that has just started refuses what its RBAC allows.
pub async fn first_read<T, F: Future<Output = Result<T>>>(metrics: &Metrics, mut read: impl FnMut() -> F) -> Result<T> {
    let give_up_at = Instant::now() + PATIENCE;
    loop {
        let error = match read().await {
            Ok(found) => {
                metrics.forget();
                return Ok(found);
            }
            Err(error) if give_up_at <= Instant::now() => return Err(error),
            Err(error) => describe(&error),
        };
        if metrics.trouble().is_none() {
            warn!("trying again for {} seconds: {error}", PATIENCE.as_secs());
        }
        metrics.note_trouble(&error);
        sleep(RETRY).await;
    }
}

#[cfg(test)]
mod tests {
    use anyhow::{anyhow, ensure};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn it_is_not_ready_until_the_read_works() {
        let (metrics, began) = (Metrics::default(), Instant::now());
        let read = || async {
            ensure!(began.elapsed().as_secs() >= 30, "no answer");
            Ok(metrics.trouble())
        };
        assert_eq!(first_read(&metrics, read).await.unwrap().as_deref(), Some("no answer"));
        assert_eq!(metrics.trouble(), None);
    }

    #[tokio::test(start_paused = true)]
    async fn it_gives_up_after_a_minute() {
        let began = Instant::now();
        let outcome: Result<()> = first_read(&Metrics::default(), || async { Err(anyhow!("forbidden")) }).await;
        assert_eq!((outcome.unwrap_err().to_string(), began.elapsed().as_secs()), ("forbidden".into(), 60));
    }
}
