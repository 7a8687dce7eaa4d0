//! A live copy of a list of objects.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, ensure};
use reqwest::Method;
use serde_json::Value;
use tokio::sync::watch;

use super::Api;
use crate::json::Json;
use crate::process::Task;

type Objects = BTreeMap<String, Value>;

pub struct Watch {
    objects: watch::Receiver<Objects>,
    _task: Task,
}

impl Watch {
    /// Follows `plural`, which may end in a query, across outages of the API server.
    pub fn start(api: &Api, plural: &str) -> Self {
        let (api, plural) = (api.clone(), plural.to_owned());
        let (sender, objects) = watch::channel(Objects::new());
        let task = Task::spawn(async move {
            loop {
                let _ = follow(&api, &plural, &sender).await;
                tokio::time::sleep(Duration::from_millis(500)).await;
            }
        });
        Self { objects, _task: task }
    }

    pub fn objects(&self) -> Vec<Value> {
        self.objects.borrow().values().cloned().collect()
    }

    /// `key` is as [`Json::key`] gives it.
    pub fn get(&self, key: &str) -> Option<Value> {
        self.objects.borrow().get(key).cloned()
    }

    /// Waits for a change, but at most `patience`, then returns the objects that `wanted` selects.
    pub async fn next(&mut self, patience: Duration, wanted: impl Fn(&Value) -> bool) -> Vec<Value> {
        let _ = tokio::time::timeout(patience, self.objects.changed()).await;
        self.objects.borrow_and_update().values().filter(|object| wanted(object)).cloned().collect()
    }
}

async fn follow(api: &Api, plural: &str, objects: &watch::Sender<Objects>) -> Result<()> {
    let path = api.list_path(plural).await?;
    let list = api.call(Method::GET, &path, None).await?;
    objects.send_replace(list["items"].items().iter().map(|object| (object.key(), object.clone())).collect());

    let path = format!("{path}&watch=true&resourceVersion={}", list["metadata"]["resourceVersion"].text());
    let mut response = api.send(api.request(Method::GET, &path).timeout(Duration::from_secs(3600))).await?;
    let mut buffer = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        buffer.extend_from_slice(&chunk);
        while let Some(end) = buffer.iter().position(|byte| *byte == b'\n') {
            let mut event: Value = serde_json::from_slice(&buffer[..end])?;
            buffer.drain(..=end);
            ensure!(event["type"] != "ERROR", "the watch expired");
            let object = event["object"].take();
            objects.send_modify(|objects| {
                match event["type"].text() {
                    "DELETED" => objects.remove(&object.key()),
                    _ => objects.insert(object.key(), object),
                };
            });
        }
    }
    Ok(())
}
