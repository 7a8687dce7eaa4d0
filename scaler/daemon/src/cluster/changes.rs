//! Lists and watches one kind, and turns what arrives into edits of the [`Cluster`].

use std::{collections::HashSet, fmt::Debug, task::Poll, time::Duration};

use futures::{
    Stream, StreamExt,
    stream::{self, BoxStream},
};
use jiff::Timestamp;
use kube::{
    Api, Client, Resource,
    runtime::{
        WatchStreamExt,
        watcher::{self, Config, Event},
    },
};
use muster_model::{Cluster, Kind};
use serde::de::DeserializeOwned;

use super::{custom_resources, timeouts::Silence};

/// One page of full objects of each kind is in memory at a time, and a decoded pod takes tens of KiB.
const PAGE: u32 = 40;
/// A dead connection shows only in that the API server does not end the watch when this has passed.
const WATCH_SECONDS: u32 = 60;

/// Returns whether a new plan is called for.
type Edit = Box<dyn FnOnce(&mut Cluster, Timestamp) -> bool + Send>;
type Apply<Object> = fn(&mut Cluster, Object, Timestamp) -> bool;

pub enum Change {
    /// The table stays as it is, unless `clear` is called.
    ListBegan {
        clear: fn(&mut Cluster),
    },
    /// The edit drops what the list did not have.
    ListEnded(Edit),
    Object(Edit),
    /// A new list follows. The fault may be as old as `unnoticed_for`.
    Failed {
        error: String,
        unnoticed_for: Duration,
    },
}

pub fn of_built_in<K: Kind>(api: Api<K>, config: Config) -> BoxStream<'static, Change> {
    changes::<K, _>(api, config, Cluster::apply, Cluster::apply)
}

pub fn of_custom<K: Kind>(client: &Client) -> BoxStream<'static, Change> {
    use custom_resources::{apply, apply_listed, untyped};
    changes::<K, _>(untyped::<K>(client), Config::default(), apply_listed::<K>, apply::<K>)
}

fn changes<K: Kind, Object>(
    api: Api<Object>,
    config: Config,
    apply_listed: Apply<Object>,
    apply: Apply<Object>,
) -> BoxStream<'static, Change>
where
    Object: Resource + DeserializeOwned + Clone + Debug + Send + 'static,
{
    let mut listed = HashSet::new();
    let change = move |event: watcher::Result<Event<Object>>| match event {
        Ok(Event::Init) => {
            listed.clear();
            Change::ListBegan { clear: |cluster| cluster.retain::<K>(&HashSet::new()) }
        }
        Ok(Event::InitApply(object)) => {
            listed.insert(K::key(object.meta()));
            Change::Object(Box::new(move |cluster, now| apply_listed(cluster, object, now)))
        }
        Ok(Event::InitDone) => {
            let listed = std::mem::take(&mut listed);
            Change::ListEnded(Box::new(move |cluster, _| {
                cluster.retain::<K>(&listed);
                true
            }))
        }
        Ok(Event::Apply(object)) => Change::Object(Box::new(move |cluster, now| apply(cluster, object, now))),
        Ok(Event::Delete(object)) => Change::Object(Box::new(move |cluster, _| cluster.delete::<K>(object.meta()))),
        Err(error) => Change::Failed { unnoticed_for: silence_before(&error), error: error.to_string() },
    };
    let config = Config { timeout: config.timeout.or(Some(WATCH_SECONDS)), ..config.page_size(PAGE) };
    listing_after_errors(api, config).default_backoff().map(change).boxed()
}

/// kube's watcher would resume after an error, and never say when it has caught up.
fn listing_after_errors<Object>(api: Api<Object>, config: Config) -> impl Stream<Item = watcher::Result<Event<Object>>>
where
    Object: Resource + DeserializeOwned + Clone + Debug + Send + 'static,
{
    let start = move || watcher::watcher(api.clone(), config.clone()).boxed();
    let mut events = start();
    stream::poll_fn(move |context| {
        let event = events.poll_next_unpin(context);
        if let Poll::Ready(Some(Err(_))) = event {
            events = start();
        }
        event
    })
}

fn silence_before(error: &watcher::Error) -> Duration {
    let silence = anyhow::Chain::new(error).find_map(|cause| cause.downcast_ref::<Silence>());
    silence.map_or(Duration::ZERO, |silence| silence.0)
}
