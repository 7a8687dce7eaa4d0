//! Gets and lists. They are current, unless the client has said that a cache will do.

use std::time::Duration;

use serde_json::{Value, json};

use super::{kinds::Kind, request::Request, status::Refusal, store::Store};

pub fn get(store: &Store, request: &Request, cache_lag: Duration) -> Result<Value, Refusal> {
    let object = match request.parameter("resourceVersion") {
        None => store.get(&request.resource, &request.key()),
        Some(_) => {
            let objects = store.as_of(&request.resource, version_to_serve(store, request, cache_lag));
            objects.and_then(|mut objects| objects.remove(&request.key()))
        }
    };
    object.map(|object| (*object).clone()).ok_or_else(|| Refusal::not_found(&request.resource, &request.name))
}

/// All pages show the objects as they were at the first.
pub fn list(store: &Store, kind: &Kind, request: &Request, cache_lag: Duration) -> Result<Value, Refusal> {
    let (version, after) = match request.parameter("continue").and_then(|token| token.split_once(':')) {
        Some((version, key)) => (version.parse().unwrap(), key),
        None => (version_to_serve(store, request, cache_lag), ""),
    };
    let objects = store.as_of(kind.resource, version).ok_or_else(|| Refusal::too_old(version))?;
    let mut rest = objects.iter().filter(|(key, object)| key.as_str() > after && request.selects(object));

    let is_from_cache = request.parameter("resourceVersion") == Some("0");
    let limit =
        request.parameter("limit").filter(|_| !is_from_cache).map_or(usize::MAX, |limit| limit.parse().unwrap());
    let page: Vec<_> = rest.by_ref().take(limit).collect();
    let mut metadata = json!({"resourceVersion": version.to_string()});
    if let (Some(_), Some((last, _))) = (rest.next(), page.last()) {
        metadata["continue"] = json!(format!("{version}:{last}"));
    }
    let items: Vec<_> = page.into_iter().map(|(_, object)| (**object).clone()).collect();
    let mut list = json!({"apiVersion": kind.api_version, "kind": format!("{}List", kind.name), "metadata": metadata});
    list["items"] = Value::Array(items);
    Ok(list)
}

fn version_to_serve(store: &Store, request: &Request, cache_lag: Duration) -> u64 {
    match request.parameter("resourceVersion") {
        None => store.version,
        Some(at_least) => store.version_behind(&request.resource, cache_lag).max(at_least.parse().unwrap()),
    }
}
