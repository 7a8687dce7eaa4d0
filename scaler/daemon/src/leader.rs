//! Runs the loop for as long as this replica leads.

use anyhow::Result;
use kube::Client;
use tracing::warn;

use crate::{
    clock::Clock,
    cluster::{self, Election},
    executor::{Executor, Joining},
    hetzner::Hetzner,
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
        let owner = Owner { cluster_name, cluster_uid: cluster::uid(&client).await? };
        let election = Election::new(&client, &namespace, identity);
        let lead = async {
            loop {
                let tenure = election.win().await;
                // Another replica may have acted meanwhile, so each tenure starts knowing nothing.
                let mut snapshot =
                    Snapshot { settings: settings.clone(), seed: fastrand::u64(..), ..Snapshot::default() };
                snapshot.cloud.project = Some(Project { owner: owner.clone(), ..Project::default() });
                let executor = Executor::new(client.clone(), hetzner.clone(), joining.clone());
                let scaler = Scaler::new(&client, hetzner.clone(), executor, snapshot, metrics.clone(), clock);
                tokio::select! {
                    biased;
                    () = election.keep(tenure) => warn!("lost the lead, and stopped acting"),
                    never = scaler.run() => match never {},
                }
                metrics.forget();
            }
        };
        tokio::select! {
            biased;
            () = stop => {}
            () = lead => {}
        }
        election.resign().await;
        Ok(())
    }
}
