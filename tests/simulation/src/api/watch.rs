//! One open watch.

use std::{io, time::Duration};

use serde_json::{Value, json};
use tokio::{
    sync::mpsc::UnboundedReceiver,
    time::{Instant, sleep, timeout_at},
};

use super::{
    change::{Change, Object},
    kinds::Kind,
    request::Request,
    status::Refusal,
    store::{Break, Notice, Store},
};
use crate::clock::{self, minutes, seconds};

pub struct Watch {
    kind: &'static Kind,
    request: Request,
    /// `None` if the version that it starts from has been forgotten.
    notices: Option<UnboundedReceiver<Notice>>,
    /// Of the last change that was dealt with.
    version: u64,
    ends: Instant,
    has_ended: bool,
}

impl Watch {
    pub fn open(store: &mut Store, kind: &'static Kind, request: &Request) -> Self {
        let version = request.parameter("resourceVersion").and_then(|version| version.parse().ok());
        let version = version.filter(|version| *version > 0).expect("a watch without a list is not simulated");
        let lasts = request.parameter("timeoutSeconds").map_or(minutes(30), |text| seconds(text.parse().unwrap()));
        let notices = store.follow(kind.resource, version);
        Self { kind, request: request.clone(), notices, version, ends: Instant::now() + lasts, has_ended: false }
    }

    /// The next line of the answer. Each change is held back until it is `lag` old.
    pub async fn next(&mut self, lag: impl Fn(&str) -> Duration) -> Option<io::Result<String>> {
        while !self.has_ended {
            let notice = match &mut self.notices {
                Some(_) if Instant::now() >= self.ends => None,
                Some(notices) => timeout_at(self.ends, notices.recv()).await.ok().flatten(),
                None => Some(Notice::Broken(Break::Expired)),
            };
            self.has_ended = !matches!(notice, Some(Notice::Changed(_)));
            match notice {
                Some(Notice::Changed(change)) => {
                    let held_back = sleep(lag(self.kind.resource).saturating_sub(clock::since(change.at)));
                    timeout_at(self.ends, held_back).await.ok()?;
                    self.version = change.version;
                    if let Some(line) = self.describe(&change) {
                        return Some(Ok(line));
                    }
                }
                Some(Notice::Broken(Break::Closed)) => {}
                Some(Notice::Broken(Break::ConnectionReset)) => {
                    return Some(Err(io::ErrorKind::ConnectionReset.into()));
                }
                Some(Notice::Broken(Break::Expired)) => {
                    return Some(Ok(line("ERROR", &Refusal::too_old(self.version).to_json())));
                }
                None => return self.bookmark().map(Ok),
            }
        }
        None
    }

    /// An object that stops matching the selector looks deleted.
    fn describe(&self, change: &Change) -> Option<String> {
        let selected = |object: &Option<Object>| object.clone().filter(|object| self.request.selects(object));
        match (selected(&change.old), selected(&change.new)) {
            (None, None) => None,
            (None, Some(new)) => Some(line("ADDED", &new)),
            (Some(_), Some(new)) => Some(line("MODIFIED", &new)),
            (Some(old), None) => {
                let mut last = (*old).clone();
                last["metadata"]["resourceVersion"] = json!(change.version.to_string());
                Some(line("DELETED", &last))
            }
        }
    }

    fn bookmark(&self) -> Option<String> {
        self.request.parameter("allowWatchBookmarks")?;
        let metadata = json!({"resourceVersion": self.version.to_string()});
        Some(line(
            "BOOKMARK",
            &json!({"apiVersion": self.kind.api_version, "kind": self.kind.name, "metadata": metadata}),
        ))
    }
}

fn line(kind: &str, object: &Value) -> String {
    format!("{{\"type\":\"{kind}\",\"object\":{}}}\n", serde_json::to_string(object).unwrap())
}
