//! Muster's own objects are read as plain JSON first, so that one that is malformed cannot fail the list of all.

use std::fmt::Debug;

use axum::http::{HeaderValue, header::CONTENT_TYPE};
use jiff::Timestamp;
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{ApiResource, DynamicObject, Patch, PatchParams, PostParams},
    core::Request,
};
use muster_model::{Cluster, Kind};
use muster_shared::resources::Machine;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

/// A ticket's holder can write a status that fits none of our types.
pub fn loose_machines(client: &Client) -> Api<DynamicObject> {
    Api::all_with(client.clone(), &ApiResource::erase::<Machine>(&()))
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

/// Writes the whole spec of an object that only this process writes, whether or not it exists.
pub async fn put<K>(client: &Client, object: &K) -> kube::Result<()>
where
    K: Resource<DynamicType = ()> + Serialize + DeserializeOwned + Clone + Debug,
{
    // A merge would keep every key that the spec no longer has.
    let patch = json!([{"op": "add", "path": "/spec", "value": json!(object)["spec"].take()}]);
    let mut request = Request::new(K::url_path(&(), None))
        .patch_metadata(&object.name_any(), &PatchParams::default(), &Patch::Merge(patch))
        .map_err(kube::Error::BuildRequest)?;
    request.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json-patch+json"));
    match client.request_text(request).await {
        Err(kube::Error::Api(status)) if status.code == 404 => {
            Api::<K>::all(client.clone()).create(&PostParams::default(), object).await.map(drop)
        }
        other => other.map(drop),
    }
}

/// Whether asking again would get the same answer, as when a CRD or a right is missing.
pub fn is_refusal(error: &kube::Error) -> bool {
    matches!(error, kube::Error::Api(status) if [400, 403, 404, 413, 422].contains(&status.code))
}
