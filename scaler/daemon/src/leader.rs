//! Runs the loop for as long as this replica leads.

use anyhow::{Result, bail};
use kube::Client;
use muster_model::Settings;
use muster_providers::Provider;
use tracing::{error, warn};

use crate::{
    clock::Clock,
    cluster::{self, Election},
    executor::Joining,
    liveness::{STUCK_AFTER, until_stuck},
    metrics::Metrics,
    scaler::Scaler,
    start::first_read,
};

/// One replica of the scaler.
pub struct Daemon<F> {
    pub client: Client,
    /// Makes a provider that knows nothing yet, given the UID that tells this cluster from every other.
    pub new_provider: F,
    pub settings: Settings,
    pub joining: Joining,
    pub metrics: Metrics,
    /// Where the replicas keep their Lease.
    pub namespace: String,
    pub identity: String,
    pub clock: Clock,
}

impl<P: Provider, F: Fn(&str) -> P> Daemon<F> {
    /// Every step can be taken up again by the next start, so there is nothing to finish after `stop`.
    pub async fn run(self, stop: impl Future<Output = ()>) -> Result<()> {
        let Self { client, new_provider, settings, joining, metrics, namespace, identity, clock } = self;
        let client = cluster::with_timeouts(client);
        let election = Election::new(&client, &namespace, identity.clone(), clock);
        let (started, last_outage) = (clock.now(), election.last_outage());
        let read_uid = || async { cluster::uid(&client).await.inspect_err(|_| last_outage.note(started, clock.now())) };
        let lead = async {
            let cluster_uid = first_read(&metrics, read_uid).await?;
            loop {
                metrics.note_leader(&identity, false);
                let lease = election.acquire().await;
                metrics.note_leader(&identity, true);
                // Another replica may have acted meanwhile, so each term starts knowing nothing.
                let scaler = Scaler::new(
                    &client,
                    new_provider(&cluster_uid),
                    &settings,
                    &namespace,
                    joining.clone(),
                    &metrics,
                    clock,
                );
                tokio::select! {
                    biased;
                    () = election.hold(lease) => warn!("lost the lead, and stopped acting"),
                    () = until_stuck(scaler.run(last_outage.clone())) => break,
                }
                metrics.forget();
            }
            error!("the loop is stuck, so this replica gives up the lead: please report this with the log");
            metrics.note_stuck();
            metrics.note_leader(&identity, false);
            election.release().await;
            // The liveness probe ends the process meanwhile, where there is one.
            tokio::time::sleep(STUCK_AFTER).await;
            bail!("the loop was stuck: start the scaler again")
        };
        tokio::select! {
            biased;
            () = stop => {}
            failure = lead => return failure,
        }
        election.release().await;
        Ok(())
    }
}
