//! Muster's own objects are read as plain JSON first, so that one that is malformed cannot fail the list of all.

use jiff::Timestamp;
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject},
};
use muster_model::{Cluster, Kind};
use muster_shared::resources::Machine;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub fn untyped<K: Kind>(client: &Client) -> Api<DynamicObject> {
    Api::all_with(client.clone(), &ApiResource::erase::<K>(&()))
}

/// A ticket's holder can write a status that fits none of our types.
pub fn loose_machines(client: &Client) -> Api<DynamicObject> {
    untyped::<Machine>(client)
}

/// A status that cannot be read is dropped: a machine writes its own, and must not be able to hide its spec by that.
pub fn parse_own<K: DeserializeOwned>(mut json: Value) -> Result<K, serde_path_to_error::Error<serde_json::Error>> {
    serde_path_to_error::deserialize(&json).or_else(|_| {
        json.as_object_mut().map(|fields| fields.remove("status"));
        serde_path_to_error::deserialize(&json)
    })
}

pub fn apply<K: Kind>(cluster: &mut Cluster, object: DynamicObject, now: Timestamp) -> bool {
    let key = (K::kind(&()).into_owned(), object.name_any());
    match parse_own::<K>(serde_json::to_value(&object).unwrap_or_default()) {
        Ok(parsed) => cluster.unreadable.remove(&key).is_some() | cluster.apply(parsed, now),
        Err(error) => {
            cluster.delete::<K>(&object.metadata);
            cluster.unreadable.insert(key, error.to_string());
            true
        }
    }
}

/// A list is right even if its version is lower than the one that is known, as after etcd was restored.
pub fn apply_listed<K: Kind>(cluster: &mut Cluster, object: DynamicObject, now: Timestamp) -> bool {
    cluster.delete::<K>(&object.metadata);
    apply::<K>(cluster, object, now)
}
