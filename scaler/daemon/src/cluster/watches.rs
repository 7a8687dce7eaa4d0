//! Keeps a [`Cluster`] up to date, and knows when it is not.

use std::{collections::BTreeMap, future::ready, time::Duration};

use anyhow::{Result, bail};
use futures::{
    FutureExt, StreamExt,
    stream::{self, BoxStream, SelectAll},
};
use jiff::Timestamp;
use k8s_openapi::api::{
    apps::v1 as apps, batch::v1 as batch, coordination::v1::Lease, core::v1 as core, discovery::v1::EndpointSlice,
    policy, storage::v1 as storage,
};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{ApiResource, DynamicObject},
    runtime::watcher::{self, Event},
};
use muster_shared::resources::{Machine, NodePool, NodeProfile};
use serde::de::DeserializeOwned;

use crate::{
    clock::Clock,
    snapshot::{Cluster, Kind},
};

/// One page of full objects of each kind is in memory at a time, and a decoded pod takes tens of KiB.
const PAGE: u32 = 40;
const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(1);
/// A flood of changes must not keep the planner from ever running.
const MOST_AT_ONCE: usize = 5000;

/// Returns whether a new plan is called for.
type Edit = Box<dyn FnOnce(&mut Cluster, Timestamp) -> bool + Send>;

enum Change {
    Listing(Edit),
    Listed,
    Edited(Edit),
    Broken(String),
}

pub struct Watches {
    changes: SelectAll<BoxStream<'static, (String, Change)>>,
    /// By kind: those that are not whole, with the last error.
    incomplete: BTreeMap<String, Option<String>>,
    complete_since: Option<Timestamp>,
    clock: Clock,
}

impl Watches {
    pub fn start(client: &Client, clock: Clock) -> Self {
        let mut watches = Self { changes: SelectAll::new(), incomplete: BTreeMap::new(), complete_since: None, clock };
        watches.add_own::<NodePool>(client);
        watches.add_own::<NodeProfile>(client);
        watches.add_own::<Machine>(client);
        watches.add::<Lease>(Api::namespaced(client.clone(), "kube-node-lease"));
        watches.add::<core::Node>(Api::all(client.clone()));
        watches.add::<core::Pod>(Api::all(client.clone()));
        watches.add::<core::Namespace>(Api::all(client.clone()));
        watches.add::<core::PersistentVolume>(Api::all(client.clone()));
        watches.add::<core::PersistentVolumeClaim>(Api::all(client.clone()));
        watches.add::<apps::DaemonSet>(Api::all(client.clone()));
        watches.add::<apps::ReplicaSet>(Api::all(client.clone()));
        watches.add::<batch::Job>(Api::all(client.clone()));
        watches.add::<policy::v1::PodDisruptionBudget>(Api::all(client.clone()));
        watches.add::<storage::StorageClass>(Api::all(client.clone()));
        watches.add::<storage::CSINode>(Api::all(client.clone()));
        watches.add::<storage::VolumeAttachment>(Api::all(client.clone()));
        let of_api_server = watcher::Config::default().fields("metadata.name=kubernetes");
        watches.follow::<EndpointSlice, _>(
            Api::namespaced(client.clone(), "default"),
            of_api_server,
            Cluster::apply::<EndpointSlice>,
        );
        watches
    }

    fn add<K: Kind>(&mut self, api: Api<K>) {
        self.follow::<K, K>(api, watcher::Config::default(), Cluster::apply);
    }

    /// Our own objects are read loosely, so that one that is malformed cannot fail the list of all.
    fn add_own<K: Kind>(&mut self, client: &Client) {
        self.follow::<K, DynamicObject>(
            Api::all_with(client.clone(), &ApiResource::erase::<K>(&())),
            watcher::Config::default(),
            apply_own::<K>,
        );
    }

    fn follow<K: Kind, Raw>(
        &mut self,
        api: Api<Raw>,
        config: watcher::Config,
        apply: fn(&mut Cluster, Raw, Timestamp) -> bool,
    ) where
        Raw: Resource + DeserializeOwned + Clone + std::fmt::Debug + Send + 'static,
    {
        let kind = K::kind(&()).into_owned();
        self.incomplete.insert(kind.clone(), None);
        let change = move |event: watcher::Result<Event<Raw>>| match event {
            Ok(Event::Init) => Change::Listing(Box::new(|cluster, _| cluster.clear::<K>())),
            Ok(Event::InitDone) => Change::Listed,
            Ok(Event::InitApply(object) | Event::Apply(object)) => {
                Change::Edited(Box::new(move |cluster, now| apply(cluster, object, now)))
            }
            Ok(Event::Delete(object)) => Change::Edited(Box::new(move |cluster, _| cluster.delete::<K>(object.meta()))),
            Err(error) => Change::Broken(error.to_string()),
        };
        // A watcher that resumes after an error does not say when it has caught up, so each error begins a new list.
        let attempt = move || {
            let events = watcher::watcher(api.clone(), config.clone().page_size(PAGE));
            let until_error = stream::unfold(Some(events.boxed()), async |events| {
                let mut events = events?;
                let event = events.next().await?;
                let rest = event.is_ok().then_some(events);
                Some((event, rest))
            });
            until_error
                .chain(stream::once(async { tokio::time::sleep(PAUSE_AFTER_ERROR).await }).filter_map(|()| ready(None)))
        };
        self.changes
            .push(stream::repeat_with(attempt).flatten().map(move |event| (kind.clone(), change(event))).boxed());
    }

    /// Since when every kind has been listed in full and watched without a break.
    pub fn complete_since(&self) -> Option<Timestamp> {
        self.complete_since
    }

    /// Why the view is incomplete, if for a worse reason than that a list is under way.
    pub fn trouble(&self) -> Option<String> {
        let (kind, error) = self.incomplete.iter().find_map(|(kind, error)| Some((kind, error.as_ref()?)))?;
        Some(format!(
            "cannot watch {kind} objects: {error}; check the API server, and that Muster's CRDs and RBAC are applied"
        ))
    }

    /// Waits for a change that calls for a new plan. It can be cancelled without losing any.
    pub async fn news(&mut self, cluster: &mut Cluster) {
        while let Some(change) = self.changes.next().await {
            if self.note(cluster, change) {
                return;
            }
        }
    }

    /// Takes in what has arrived already.
    pub async fn catch_up(&mut self, cluster: &mut Cluster) {
        for _ in 0..MOST_AT_ONCE {
            let mut change = self.changes.next().now_or_never();
            if change.is_none() {
                // Lets the connections hand over what they have received.
                tokio::task::yield_now().await;
                change = self.changes.next().now_or_never();
            }
            let Some(Some(change)) = change else { return };
            self.note(cluster, change);
        }
    }

    pub async fn read_once(&mut self, cluster: &mut Cluster) -> Result<()> {
        while self.complete_since.is_none() {
            self.news(cluster).await;
            if let Some(trouble) = self.trouble() {
                bail!(trouble);
            }
        }
        Ok(())
    }

    fn note(&mut self, cluster: &mut Cluster, (kind, change): (String, Change)) -> bool {
        let now = self.clock.now();
        match change {
            Change::Edited(edit) => return edit(cluster, now) && self.incomplete.is_empty(),
            Change::Listing(clear) => {
                clear(cluster, now);
                self.incomplete.entry(kind).or_default();
            }
            Change::Listed => drop(self.incomplete.remove(&kind)),
            Change::Broken(error) => drop(self.incomplete.insert(kind, Some(error))),
        }
        self.complete_since = self.incomplete.is_empty().then(|| self.complete_since.unwrap_or(now));
        true
    }
}

fn apply_own<K: Kind>(cluster: &mut Cluster, object: DynamicObject, now: Timestamp) -> bool {
    let key = (K::kind(&()).into_owned(), object.name_any());
    match super::parse_own::<K>(serde_json::to_value(&object).unwrap_or_default()) {
        Ok(parsed) => cluster.unreadable.remove(&key).is_some() | cluster.apply(parsed, now),
        Err(error) => {
            cluster.delete::<K>(&object.metadata);
            cluster.unreadable.insert(key, error.to_string());
            true
        }
    }
}
