//! What the agent must remember across restarts, and the files that it must take away again.
//!
//! Later releases read this file, so every field has a default and unknown ones are ignored.

use std::{fs, io::ErrorKind, path::Path};

use anyhow::{Context, Result};
use jiff::Timestamp;
use muster_shared::values::Period;
use serde::{Deserialize, Serialize};

use crate::{
    host::{self, Host},
    k3s::Registration,
};

pub const FOLDER: &str = "/var/lib/muster";
const FILE: &str = "/var/lib/muster/journal.json";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Journal {
    pub phase: Phase,
    /// The Hetzner server that this was written on. A snapshot carries the file to others.
    pub hetzner_id: Option<i64>,
    /// Whether Muster bought this server.
    pub bought: bool,
    pub k3s: Option<Origin>,
    /// Present if the agent keeps k3s's configuration.
    pub registration: Option<Registration>,
    /// The server that k3s was pointed at, if the one in the settings did not answer at the join.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub joined_through: Option<String>,
    /// The URLs of the servers that the cluster last said it had.
    pub servers: Vec<String>,
    /// A hash of what k3s was last started with while joining.
    pub started_with: Option<String>,
    /// Hashes of the profile's commands that have succeeded.
    pub commands_done: Vec<String>,
    /// The profile's commands for after the join.
    pub after_join: Vec<String>,
    /// The profile's, kept for a shutdown during which the cluster cannot be asked.
    pub shutdown_timeout: Option<Period>,
    /// The last restart of k3s for a new certificate.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub renewal: Option<Renewal>,
    /// Files that the agent wrote.
    pub placed: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    #[default]
    Joining,
    Joined,
    /// The cluster has been told. Only files remain.
    Left,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Renewal {
    pub at: Timestamp,
    /// Of the certificate that was to be replaced.
    pub old_expiry: Timestamp,
}

/// Whose k3s it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Origin {
    Installed,
    Adopted,
}

impl Journal {
    pub fn load(host: &Host) -> Result<Self> {
        let Some(bytes) = host.read(FILE)? else { return Ok(Self::default()) };
        serde_json::from_slice(&bytes).with_context(|| format!("{FILE} is damaged; remove it and join again"))
    }

    pub fn update(host: &Host, change: impl FnOnce(&mut Self)) -> Result<()> {
        let before = Self::load(host)?;
        let mut journal = before.clone();
        change(&mut journal);
        if journal != before {
            host.write(FILE, &serde_json::to_vec_pretty(&journal)?, 0o600)?;
        }
        Ok(())
    }
}

/// Writes a file so that `leave` can undo it. Returns whether it changed.
pub fn place(host: &Host, path: &str, bytes: &[u8], mode: u32) -> Result<bool> {
    if host.read(path)?.as_deref() == Some(bytes) && host.mode(path) == Some(mode) {
        return Ok(false);
    }
    claim(host, path)?;
    host.write(path, bytes, mode).map(|()| true)
}

/// Notes that `path` is about to be replaced, and keeps what is there now beside it.
pub fn claim(host: &Host, path: &str) -> Result<()> {
    if is_placed(host, path)? {
        return Ok(());
    }
    let file = host.path(path);
    if let Err(error) = fs::hard_link(&file, original(&file))
        && !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::AlreadyExists)
    {
        return Err(error).with_context(|| format!("keeping the earlier {path}"));
    }
    Journal::update(host, |journal| journal.placed.push(path.into()))
}

pub fn is_placed(host: &Host, path: &str) -> Result<bool> {
    Ok(Journal::load(host)?.placed.iter().any(|placed| placed == path))
}

/// Removes every placed file, newest first, and puts back what it replaced.
pub fn take_back(host: &Host) -> Result<()> {
    for path in Journal::load(host)?.placed.iter().rev() {
        let file = host.path(path);
        // Forgotten first: a second pass over a restored file would delete it.
        Journal::update(host, |journal| journal.placed.retain(|placed| placed != path))?;
        match fs::rename(original(&file), &file) {
            Err(error) if error.kind() == ErrorKind::NotFound => host.remove(path)?,
            restored => restored.with_context(|| format!("putting back the earlier {path}"))?,
        }
    }
    Ok(())
}

fn original(file: &Path) -> std::path::PathBuf {
    host::hidden_sibling(file, "before-muster")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn taking_back_removes_new_files_and_restores_replaced_ones() {
        let root = tempfile::tempdir().unwrap();
        let host = Host::new(root.path().into());
        host.write("/etc/theirs", b"theirs", 0o640).unwrap();
        host.write("/etc/same", b"same", 0o644).unwrap();
        for (path, bytes) in [("/etc/theirs", "one"), ("/etc/theirs", "two"), ("/etc/new", "new")] {
            assert!(place(&host, path, bytes.as_bytes(), 0o644).unwrap());
        }
        assert!(!place(&host, "/etc/same", b"same", 0o644).unwrap());
        take_back(&host).unwrap();
        take_back(&host).unwrap();
        assert_eq!(host.read_text("/etc/theirs").unwrap().as_deref(), Some("theirs"));
        assert_eq!(host.mode("/etc/theirs"), Some(0o640));
        assert_eq!(host.list("/etc").unwrap(), ["/etc/same", "/etc/theirs"]);
    }

    #[test]
    fn a_journal_from_another_release_is_read() {
        let journal: Journal = serde_json::from_str(r#"{"phase": "Joined", "k3s": "Adopted", "novel": 1}"#).unwrap();
        assert_eq!(journal, Journal { phase: Phase::Joined, k3s: Some(Origin::Adopted), ..Journal::default() });
    }
}
