//! The objects and their recent past, with the rules that hold whoever writes.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use serde_json::{Value, json};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::{
    change::{Change, Object},
    kinds,
};
use crate::{
    clock::{self, minutes, seconds},
    history,
    json::{Json, set},
};

/// As often as the API server compacts etcd.
const PAST_IS_KEPT: Duration = minutes(5);
const EVENTS_ARE_KEPT: Duration = minutes(60);

#[derive(Default)]
pub struct Store {
    tables: BTreeMap<&'static str, Table>,
    pub version: u64,
    /// Who is writing, for the history.
    pub author: String,
    /// Whether something has changed that a controller could care about.
    pub has_news: bool,
    event_writes: BTreeMap<String, jiff::Timestamp>,
}

#[derive(Default)]
struct Table {
    objects: BTreeMap<String, Object>,
    past: VecDeque<Arc<Change>>,
    /// The last version that has been forgotten.
    compacted: u64,
    watches: Vec<UnboundedSender<Notice>>,
}

pub enum Notice {
    Changed(Arc<Change>),
    Broken(Break),
}

/// How a watch ends early.
#[derive(Clone, Copy, Debug)]
pub enum Break {
    /// In good order, as when the watcher was too slow.
    Closed,
    ConnectionReset,
    /// With 410 Gone.
    Expired,
}

impl Store {
    pub fn get(&self, resource: &str, key: &str) -> Option<Object> {
        self.tables.get(resource)?.objects.get(key).cloned()
    }

    pub fn all(&self, resource: &str) -> Vec<Object> {
        self.tables.get(resource).map_or_else(Vec::new, |table| table.objects.values().cloned().collect())
    }

    /// The objects as they were at a version, unless that has been forgotten.
    pub fn as_of(&self, resource: &str, version: u64) -> Option<BTreeMap<String, Object>> {
        let Some(table) = self.tables.get(resource) else { return Some(BTreeMap::new()) };
        if version < table.compacted {
            return None;
        }
        let mut objects = table.objects.clone();
        for change in table.past.iter().rev().take_while(|change| change.version > version) {
            match &change.old {
                Some(old) => objects.insert(change.key.clone(), old.clone()),
                None => objects.remove(&change.key),
            };
        }
        Some(objects)
    }

    /// How far a cache has come that is so much behind.
    pub fn version_behind(&self, resource: &str, lag: Duration) -> u64 {
        let mut past = self.tables.get(resource).into_iter().flat_map(|table| &table.past);
        past.find(|change| clock::since(change.at) < lag).map_or(self.version, |unseen| unseen.version - 1)
    }

    pub fn create(&mut self, resource: &str, mut object: Value) -> Object {
        let metadata = &mut object["metadata"];
        metadata["uid"] = json!(format!("00000000-0000-4000-8000-{:012x}", self.version + 1));
        metadata["creationTimestamp"] = json!(clock::stamp(clock::now()));
        metadata["generation"] = json!(1);
        if kinds::find(resource).is_some_and(|kind| kind.is_namespaced) && metadata["namespace"].is_null() {
            metadata["namespace"] = json!("default");
        }
        if resource == "pods" {
            admit_pod(&mut object);
        }
        assert!(self.get(resource, &object.key()).is_none(), "{resource}/{} exists", object.key());
        self.commit(resource, &object.key(), Some(object)).unwrap()
    }

    /// Returns the object as it was written, even if that let it go. An edit that changes nothing is no write.
    pub fn update(&mut self, resource: &str, key: &str, edit: impl FnOnce(&mut Value)) -> Option<Object> {
        let old = self.get(resource, key)?;
        let mut new = (*old).clone();
        edit(&mut new);
        if new["metadata"]["finalizers"].items().is_empty() {
            set(&mut new["metadata"], "finalizers", Value::Null);
        }
        if new == *old {
            return Some(old);
        }
        if new["spec"] != old["spec"] || new.is_deleting() != old.is_deleting() {
            new["metadata"]["generation"] = json!(old["metadata"]["generation"].as_u64().unwrap() + 1);
        }
        if new.is_deleting() && resource != "pods" && new["metadata"]["finalizers"].is_null() {
            self.remove(resource, key);
            return Some(Arc::new(new));
        }
        self.commit(resource, key, Some(new))
    }

    pub fn merge(&mut self, resource: &str, key: &str, patch: &Value) -> Option<Object> {
        self.update(resource, key, |object| json_patch::merge(object, patch))
    }

    /// Returns the object if a finalizer or its grace period keeps it.
    pub fn delete(&mut self, resource: &str, key: &str) -> Option<Object> {
        let object = self.get(resource, key)?;
        let is_running = resource == "pods" && !object.node().is_empty() && !object.has_finished();
        if object.is_deleting() {
            return Some(object);
        }
        if !is_running && object["metadata"]["finalizers"].items().is_empty() {
            self.remove(resource, key);
            return None;
        }
        let grace = if is_running { object["spec"]["terminationGracePeriodSeconds"].as_u64().unwrap_or(30) } else { 0 };
        let deadline = clock::stamp(clock::now() + seconds(grace));
        self.merge(
            resource,
            key,
            &json!({"metadata": {"deletionTimestamp": deadline, "deletionGracePeriodSeconds": grace}}),
        )
    }

    pub fn remove(&mut self, resource: &str, key: &str) {
        self.commit(resource, key, None);
    }

    /// Makes these the only objects of the resource. Their versions go on rising.
    pub fn restore(&mut self, resource: &str, objects: &[Object]) {
        for present in self.all(resource) {
            if !objects.iter().any(|object| object.uid() == present.uid()) {
                self.remove(resource, &present.key());
            }
        }
        // Tickets have random names, which must not decide the order of the history's lines.
        let mut objects: Vec<_> = objects.iter().collect();
        objects.sort_by_key(|object| resource == "secrets" && self.get(resource, &object.key()).is_some());
        for object in objects {
            if self.get(resource, &object.key()).as_ref() != Some(object) {
                self.commit(resource, &object.key(), Some((**object).clone()));
            }
        }
    }

    fn commit(&mut self, resource: &str, key: &str, new: Option<Value>) -> Option<Object> {
        let resource = kinds::find(resource).unwrap_or_else(|| panic!("{resource} are not simulated")).resource;
        self.version += 1;
        let (version, at, table) = (self.version, clock::now(), self.tables.entry(resource).or_default());
        let new = new.map(|mut object| {
            object["metadata"]["resourceVersion"] = json!(version.to_string());
            Arc::new(object)
        });
        let old = match &new {
            Some(object) => table.objects.insert(key.into(), object.clone()),
            None => table.objects.remove(key),
        };
        let author = self.author.clone();
        let change = Arc::new(Change { version, at, author, resource, key: key.into(), old, new: new.clone() });
        table.watches.retain(|watch| watch.send(Notice::Changed(change.clone())).is_ok());
        table.past.push_back(change.clone());

        self.has_news |= !["leases", "events"].contains(&resource);
        if resource == "events" && new.is_some() {
            self.event_writes.insert(key.into(), at);
        }
        if resource != "leases" && (resource != "events" || new.is_some()) {
            history::note(change);
        }
        new
    }

    /// Every change after `version`, past and future. `None` if some have been forgotten.
    pub fn follow(&mut self, resource: &'static str, version: u64) -> Option<UnboundedReceiver<Notice>> {
        let table = self.tables.entry(resource).or_default();
        if version < table.compacted {
            return None;
        }
        let (watch, notices) = unbounded_channel();
        for change in table.past.iter().filter(|change| change.version > version) {
            watch.send(Notice::Changed(change.clone())).ok()?;
        }
        table.watches.retain(|watch| !watch.is_closed());
        table.watches.push(watch);
        Some(notices)
    }

    /// Those of one resource, or of all.
    pub fn break_watches(&mut self, resource: Option<&str>, how: Break) {
        let tables = self.tables.iter_mut().filter(|(own, _)| resource.is_none_or(|resource| resource == **own));
        for watch in tables.flat_map(|(_, table)| table.watches.drain(..)) {
            drop(watch.send(Notice::Broken(how)));
        }
    }

    pub fn forget_the_old(&mut self) {
        for table in self.tables.values_mut() {
            while let Some(change) = table.past.pop_front_if(|change| clock::since(change.at) > PAST_IS_KEPT) {
                table.compacted = change.version;
            }
        }
        let expired = self.event_writes.extract_if(.., |_, written| clock::since(*written) >= EVENTS_ARE_KEPT);
        for (key, _) in expired.collect::<Vec<_>>() {
            self.remove("events", &key);
        }
    }
}

/// What the API server and its default admission plugins add to a new pod.
fn admit_pod(pod: &mut Value) {
    pod["status"] = json!({"phase": "Pending"});
    if pod["spec"]["restartPolicy"].is_null() {
        pod["spec"]["restartPolicy"] = json!("Always");
    }
    if !pod.node().is_empty() && !pod.is_daemon() {
        pod["metadata"]["managedFields"] = json!([{"manager": "creator", "fieldsV1": {"f:spec": {"f:nodeName": {}}}}]);
    }
    let mut tolerations = pod["spec"]["tolerations"].items().to_vec();
    for key in ["node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"] {
        if pod.toleration(&json!({"key": key, "effect": "NoExecute"})).is_none() {
            tolerations
                .push(json!({"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300}));
        }
    }
    pod["spec"]["tolerations"] = json!(tolerations);
}
