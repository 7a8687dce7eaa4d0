//! Runs the loop for as long as this replica leads.

use anyhow::{Result, bail};
use kube::Client;
use tracing::{error, warn};

use crate::{
    clock::Clock,
    cluster::{self, Election},
    executor::{Executor, Joining},
    hetzner::Hetzner,
    liveness::{STUCK_AFTER, until_stuck},
    metrics::Metrics,
    scaler::Scaler,
    snapshot::{Owner, Project, Settings, Snapshot},
};

/// One replica of the scaler.
pub struct Daemon<H> {
    pub client: Client,
    pub hetzner: H,
    pub cluster_name: String,
    pub settings: Settings,
    pub joining: Joining,
    pub metrics: Metrics,
    /// Where the replicas keep their Lease.
    pub namespace: String,
    pub identity: String,
    pub clock: Clock,
}

impl<H: Hetzner> Daemon<H> {
    /// Every step can be taken up again by the next start, so there is nothing to finish after `stop`.
    pub async fn run(self, stop: impl Future<Output = ()>) -> Result<()> {
        let Self { client, hetzner, cluster_name, settings, joining, metrics, namespace, identity, clock } = self;
        let client = cluster::with_timeouts(client);
        let owner = Owner { cluster_name, cluster_uid: cluster::uid(&client).await? };
        let election = Election::new(&client, &namespace, identity, clock);
        let lead = async {
            loop {
                let lease = election.acquire().await;
                // Another replica may have acted meanwhile, so each term starts knowing nothing.
                let mut snapshot =
                    Snapshot { settings: settings.clone(), seed: fastrand::u64(..), ..Snapshot::default() };
                snapshot.cloud.project = Some(Project { owner: owner.clone(), ..Project::default() });
                let executor = Executor::new(client.clone(), hetzner.clone(), joining.clone());
                let scaler = Scaler::new(&client, hetzner.clone(), executor, snapshot, metrics.clone(), clock);
                tokio::select! {
                    biased;
                    () = election.hold(lease) => warn!("lost the lead, and stopped acting"),
                    () = until_stuck(scaler.run()) => break,
                }
                metrics.forget();
            }
            error!("the loop is stuck, so this replica gives up the lead: please report this with the log");
            metrics.note_stuck();
            election.release().await;
            // The liveness probe ends the process meanwhile, where there is one.
            tokio::time::sleep(STUCK_AFTER).await;
        };
        tokio::select! {
            biased;
            () = stop => {}
            () = lead => bail!("the loop was stuck: start the scaler again"),
        }
        election.release().await;
        Ok(())
    }
}
