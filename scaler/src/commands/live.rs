//! The snapshot of a running cluster, as the operator's commands read it.

use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use muster_shared::keys;

use crate::{
    cluster::{self, Inquiries, Watches},
    connection::Connection,
    hetzner::{self, Access, Filter, Hetzner},
    project::Tracker,
    snapshot::{Owner, Project, Settings, Snapshot, Source},
};

/// Stands for the cluster's name until a server shows it.
const UNNAMED: &str = "cluster";

pub struct Live {
    pub client: kube::Client,
    /// `None` without a token. The snapshot then has neither project nor catalog.
    pub hetzner: Option<hetzner::Client>,
    pub snapshot: Snapshot,
    watches: Watches,
    inquiries: Inquiries,
    tracker: Tracker,
}

impl Live {
    /// Fails if the cluster cannot be read. If Hetzner cannot, [`Self::staleness`] says why.
    pub async fn open(connection: &Connection, access: &Access, settings: &Settings) -> Result<Self> {
        let (client, hetzner) = (connection.client().await?, access.connect()?);
        let cluster_uid = cluster::uid(&client).await?;
        let mut snapshot = Snapshot { settings: settings.clone(), source: Source::Listing, ..Snapshot::default() };
        let (mut watches, mut tracker) = (Watches::start(&client, muster_daemon::Clock::SYSTEM), Tracker::default());
        watches.read_once(&mut snapshot.cluster).await?;
        let mut inquiries = Inquiries::new(client.clone());
        inquiries.confirm_version(&mut snapshot, Timestamp::now()).await;
        if let Some(hetzner) = &hetzner {
            let cluster_name = match &settings.cluster_name {
                Some(name) => Ok(name.clone()),
                None => name_on_servers(hetzner, &cluster_uid).await,
            };
            let stale = cluster_name.as_ref().err().map(|fault| format!("the cloud view is stale: {fault}"));
            let owner = Owner { cluster_name: cluster_name.unwrap_or(UNNAMED.into()), cluster_uid };
            let is_named = stale.is_none();
            snapshot.cloud.project = Some(Project { owner, stale, ..Project::default() });
            if is_named {
                tracker.refresh(hetzner, &mut snapshot, Timestamp::now()).await;
            }
        }
        Ok(Self { client, hetzner, snapshot, watches, inquiries, tracker })
    }

    /// Why Hetzner could not be read.
    pub fn staleness(&self) -> Option<&str> {
        self.snapshot.cloud.project.as_ref()?.stale.as_deref()
    }

    /// Takes in changes for a while. Hetzner is asked no more often than the scaler asks it.
    pub async fn follow(&mut self, period: Duration) {
        let until = tokio::time::Instant::now() + period;
        while tokio::time::timeout_at(until, self.watches.news(&mut self.snapshot.cluster)).await.is_ok() {}
        self.inquiries.confirm_version(&mut self.snapshot, Timestamp::now()).await;
        if let Some(hetzner) = &self.hetzner {
            self.tracker.refresh(hetzner, &mut self.snapshot, Timestamp::now()).await;
            if learn_name(&mut self.snapshot) {
                self.tracker = Tracker::default();
                self.tracker.refresh(hetzner, &mut self.snapshot, Timestamp::now()).await;
            }
        }
    }

    /// Why the view of the cluster is not whole.
    pub fn gap(&self) -> Option<String> {
        let is_listing = self.watches.complete_since().is_none();
        self.watches.trouble().or_else(|| is_listing.then(|| "reading the cluster again".into()))
    }
}

/// An operator's shell need not know what the scaler calls the cluster: its servers say.
async fn name_on_servers(hetzner: &impl Hetzner, cluster_uid: &str) -> Result<String, hetzner::Fault> {
    let servers = hetzner.servers(Filter::Labelled([(keys::CLUSTER_UID.into(), cluster_uid.into())].into())).await?;
    Ok(servers.iter().find_map(|server| server.labels.get(keys::CLUSTER)).cloned().unwrap_or_else(|| UNNAMED.into()))
}

/// A cluster that had no server shows its name with the first that it buys. Says whether that has just happened.
fn learn_name(snapshot: &mut Snapshot) -> bool {
    let Some(Project { owner, servers, .. }) = &mut snapshot.cloud.project else { return false };
    if snapshot.settings.cluster_name.is_some() || owner.cluster_name != UNNAMED {
        return false;
    }
    let own = servers.values().find(|server| server.labels.get(keys::CLUSTER_UID) == Some(&owner.cluster_uid));
    let name = own.and_then(|server| server.labels.get(keys::CLUSTER)).filter(|name| *name != UNNAMED);
    name.map(|name| owner.cluster_name.clone_from(name)).is_some()
}
