//! A running cluster, as the operator's commands read it.

use std::time::Duration;

use anyhow::{Result, anyhow};
use jiff::Timestamp;
use muster_daemon::{
    Clock,
    cluster::{self, ApiServerReader, Watches},
};
use muster_model::{Cluster, Settings, Snapshot, Source};
use muster_providers::{
    cluster_api,
    hetzner::{self, Access, Filter, Hetzner, Owner, Poller, Project, State},
};
use muster_shared::keys;

use super::{console, running_scaler::RunningScaler};
use crate::{connection::Connection, flags::SettingsFlags};

/// Stands for the cluster's name until a server shows it.
const UNNAMED: &str = "cluster";

pub struct Live {
    pub client: kube::Client,
    pub scaler: RunningScaler,
    pub settings: Settings,
    pub cluster: Cluster,
    /// `None` without a token. `state` is then what the scaler has reported, or else has neither project nor catalog.
    pub hetzner: Option<hetzner::Client>,
    pub state: State,
    /// Set if a flag names the management cluster. Otherwise a scaler that leads says what is there.
    pub management: Option<kube::Client>,
    pub cluster_api: cluster_api::State,
    cluster_uid: String,
    watches: Watches,
    api_server: ApiServerReader,
    poller: Poller,
}

impl Live {
    /// Fails if the cluster cannot be read. If Hetzner cannot, [`Self::staleness`] says why.
    pub async fn open(connection: &Connection, access: &Access, flags: &SettingsFlags) -> Result<Self> {
        let client = connection.client().await?;
        let hetzner = access.connect()?;
        let cluster_uid = cluster::uid(&client).await?;
        let scaler = RunningScaler::read(&client).await;
        scaler.warning.iter().for_each(|warning| console::warn(warning));
        let defaults = scaler.hetzner.as_ref().map(|report| report.defaults.clone()).unwrap_or_default();
        let mut live = Self {
            settings: flags.settings_over(scaler.settings.clone().unwrap_or_default()),
            cluster: Cluster::default(),
            hetzner,
            state: State { defaults: flags.defaults_over(defaults), ..State::default() },
            management: flags.management.client().await?,
            cluster_api: cluster_api::State::default(),
            watches: Watches::start(&client, Clock::SYSTEM),
            api_server: ApiServerReader::new(client.clone()),
            poller: Poller::default(),
            client,
            scaler,
            cluster_uid,
        };
        read_once(&mut live.watches, &mut live.cluster).await?;
        if let Some(hetzner) = &live.hetzner {
            let cluster_name = match &live.settings.cluster_name {
                Some(name) => Ok(name.clone()),
                None => name_on_servers(hetzner, &live.cluster_uid).await,
            };
            let stale = cluster_name.as_ref().err().map(|fault| format!("the cloud view is stale: {fault}"));
            let owner = live.owner(cluster_name.ok());
            live.state.project = Some(Project { owner, stale, ..Project::default() });
        }
        live.read_management().await;
        if live.staleness().is_none() {
            live.refresh().await;
        }
        Ok(live)
    }

    fn owner(&self, cluster_name: Option<String>) -> Owner {
        Owner { cluster_name: cluster_name.unwrap_or(UNNAMED.into()), cluster_uid: self.cluster_uid.clone() }
    }

    /// Whether there are all that a plan needs.
    pub fn has_prices(&self) -> bool {
        !self.state.catalog.server_types.is_empty() || uses_only_cluster_api(&self.cluster)
    }

    pub fn snapshot(&self, now: Timestamp) -> Snapshot<'_> {
        let describe = |snapshot: &Snapshot| self.state.describe(snapshot).with(self.cluster_api.describe(snapshot));
        let mut snapshot =
            Snapshot::new(&self.settings, &self.cluster, self.api_server.answers(), Source::Listing, now, describe);
        snapshot.memory.api_outage = self.scaler.api_outage;
        snapshot
    }

    /// Why Hetzner could not be read.
    pub fn staleness(&self) -> Option<&str> {
        self.state.project.as_ref()?.stale.as_deref()
    }

    /// Takes in changes for a while. Hetzner is asked no more often than the scaler asks it.
    pub async fn follow(&mut self, period: Duration) {
        let until = tokio::time::Instant::now() + period;
        while tokio::time::timeout_at(until, self.watches.news(&mut self.cluster)).await.is_ok() {}
        self.scaler = RunningScaler::read(&self.client).await;
        self.read_management().await;
        self.refresh().await;
        if self.learn_name() {
            self.poller = Poller::default();
            self.refresh().await;
        }
    }

    /// Why the view of the cluster is not whole.
    pub fn gap(&self) -> Option<String> {
        let is_listing = self.watches.complete_since().is_none();
        self.watches.trouble().or_else(|| is_listing.then(|| "reading the cluster again".into()))
    }

    async fn read_management(&mut self) {
        self.cluster_api = self.scaler.cluster_api.clone();
        for namespace in cluster_api::namespaces_in_use(&self.cluster) {
            let is_reported = !self.scaler.leader.is_absent() && self.cluster_api.namespaces.contains_key(namespace);
            if self.management.is_some() || !is_reported {
                self.cluster_api.read(self.management.as_ref().unwrap_or(&self.client), namespace).await;
            }
        }
    }

    async fn refresh(&mut self) {
        let now = Timestamp::now();
        self.api_server.ask_for_version(&self.cluster, &self.settings, now).await;
        if let Some(hetzner) = &self.hetzner {
            self.poller.refresh(hetzner, &mut self.state, &self.cluster, &self.settings, now).await;
        }
        let Some(report) = &self.scaler.hetzner else { return };
        if self.hetzner.is_none() {
            let owner = self.owner(self.settings.cluster_name.clone());
            self.state.catalog.clone_from(&report.catalog);
            self.state.project = (!self.scaler.is_of_shadow).then(|| report.project(owner, &self.cluster, now));
        } else if let Some(project) = &mut self.state.project {
            report.add_refusals(project);
        }
    }

    /// A cluster that had no server shows its name with the first that it buys. Says whether that has just happened.
    fn learn_name(&mut self) -> bool {
        let Some(Project { owner, servers, .. }) = &mut self.state.project else { return false };
        if self.settings.cluster_name.is_some() || owner.cluster_name != UNNAMED {
            return false;
        }
        let own = servers.values().find(|server| server.labels.get(keys::CLUSTER_UID) == Some(&owner.cluster_uid));
        let Some(name) = own.and_then(|server| server.labels.get(keys::CLUSTER)) else { return false };
        owner.cluster_name.clone_from(name);
        name != UNNAMED
    }
}

/// Then nothing has to be known of Hetzner.
pub fn uses_only_cluster_api(cluster: &Cluster) -> bool {
    let specs = || cluster.pools.values().map(|pool| &pool.spec);
    specs().any(|spec| spec.cluster_api.is_some()) && specs().all(|spec| spec.hetzner.is_none())
}

pub async fn read_once(watches: &mut Watches, cluster: &mut Cluster) -> Result<()> {
    watches.read_once(cluster).await.map_err(|error| match error.to_string() {
        text if text.contains("forbidden") => anyhow!("{text}, and that you have the ClusterRole muster:viewer"),
        _ => error,
    })
}

/// An operator's shell need not know what the scaler calls the cluster: its servers say.
async fn name_on_servers(hetzner: &impl Hetzner, cluster_uid: &str) -> Result<String, hetzner::Fault> {
    let servers = hetzner.servers(Filter::Labelled([(keys::CLUSTER_UID.into(), cluster_uid.into())].into())).await?;
    Ok(servers.iter().find_map(|server| server.labels.get(keys::CLUSTER)).cloned().unwrap_or_else(|| UNNAMED.into()))
}
