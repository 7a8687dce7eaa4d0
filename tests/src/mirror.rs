//! Serves the agent and k3s in the layout of their release downloads.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use anyhow::Result;
use axum::body::Bytes;
use axum::http::{StatusCode, Uri};

use crate::json::sha256;
use crate::process::{Task, lock};

#[derive(Default)]
struct Shelf {
    files: BTreeMap<String, Bytes>,
    requests: Vec<String>,
}

pub struct Mirror {
    url: String,
    /// In the form of `--agent-sha256`.
    agent_checksums: String,
    lab_binary: PathBuf,
    shelf: Arc<Mutex<Shelf>>,
    _task: Task,
}

impl Mirror {
    pub async fn start(agent: &Path, lab_binary: &Path) -> Result<Self> {
        let shelf = Arc::new(Mutex::new(Shelf::default()));
        let shared = Arc::clone(&shelf);
        let fetch = async move |uri: Uri| {
            let (path, mut shelf) = (uri.path().replace("%2B", "+"), lock(&shared));
            shelf.requests.push(path.clone());
            shelf.files.get(&path).cloned().ok_or(StatusCode::NOT_FOUND)
        };
        let (url, task) = crate::net::serve(axum::Router::new().fallback(fetch)).await?;

        let (amd64, arm64, agent_checksums) = agents(agent)?;
        let mirror = Self { url, agent_checksums, lab_binary: lab_binary.to_owned(), shelf, _task: task };
        mirror.put("/agent/muster-agent-linux-amd64", amd64);
        mirror.put("/agent/muster-agent-linux-arm64", arm64);
        mirror.publish_k3s(crate::K3S_VERSION);
        Ok(mirror)
    }

    pub fn agent_url(&self) -> String {
        format!("{}/agent", self.url)
    }

    pub fn agent_checksums(&self) -> &str {
        &self.agent_checksums
    }

    pub fn k3s_url(&self) -> String {
        format!("{}/k3s", self.url)
    }

    /// Offers a release whose binaries are scripts that start the stand-in.
    pub fn publish_k3s(&self, version: &str) {
        let lab = self.lab_binary.display();
        for (arch, asset) in [("amd64", "k3s"), ("arm64", "k3s-arm64")] {
            let script = format!("#!/bin/sh\n# {arch}\nexec '{lab}' k3s '{version}' -- \"$@\"\n");
            // Real lists hold other names that begin with the binary's.
            let sums = format!("{}  {asset}-airgap-images.tar\n{}  {asset}\n", sha256("images"), sha256(&script));
            self.put(&format!("/k3s/{version}/sha256sum-{arch}.txt"), sums);
            self.put(&format!("/k3s/{version}/{asset}"), script);
        }
    }

    /// Adds or replaces a file, such as `/k3s/v1.34.3+k3s1/k3s`.
    pub fn put(&self, path: &str, contents: impl Into<Bytes>) {
        lock(&self.shelf).files.insert(path.to_owned(), contents.into());
    }

    /// Takes a file away, and returns it.
    pub fn take(&self, path: &str) -> Option<Bytes> {
        lock(&self.shelf).files.remove(path)
    }

    /// The paths asked for so far.
    pub fn requests(&self) -> Vec<String> {
        lock(&self.shelf).requests.clone()
    }
}

/// The agent for amd64 and for arm64, and their checksums. Every lab of one process has the same agent, and hashing
/// a debug build takes most of a second.
fn agents(binary: &Path) -> Result<(Bytes, Bytes, String)> {
    static KNOWN: OnceLock<(Bytes, Bytes, String)> = OnceLock::new();
    if let Some(known) = KNOWN.get() {
        return Ok(known.clone());
    }
    // Both run on this machine. A trailing byte gives each architecture its own checksum.
    let arm64 = Bytes::from([std::fs::read(binary)?, vec![0]].concat());
    let amd64 = arm64.slice(..arm64.len() - 1);
    let checksums = format!("amd64={},arm64={}", sha256(&amd64), sha256(&arm64));
    Ok(KNOWN.get_or_init(|| (amd64, arm64, checksums)).clone())
}
