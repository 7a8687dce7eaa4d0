//! The files that the agent writes, and that `leave` removes again or replaces with what was there before.

use std::{
    fs,
    io::ErrorKind,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

use crate::{
    host::{self, Host},
    state::State,
};

/// Writes a file so that `leave` can undo it. Returns whether it changed.
pub fn write(host: &Host, path: &str, bytes: &[u8], mode: u32) -> Result<bool> {
    if host.read(path)?.as_deref() == Some(bytes) && host.mode(path) == Some(mode) {
        return Ok(false);
    }
    back_up(host, path)?;
    host.write(path, bytes, mode)?;
    Ok(true)
}

/// Notes that `path` is about to be replaced, and keeps what is there now beside it.
pub fn back_up(host: &Host, path: &str) -> Result<()> {
    if is_managed(host, path)? {
        return Ok(());
    }
    let file = host.path(path);
    if let Err(error) = fs::hard_link(&file, backup_of(&file))
        && !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::AlreadyExists)
    {
        return Err(error).with_context(|| format!("keeping the earlier {path}"));
    }
    State::update(host, |state| state.managed_files.push(path.into()))
}

pub fn is_managed(host: &Host, path: &str) -> Result<bool> {
    Ok(State::load(host)?.managed_files.iter().any(|managed| managed == path))
}

/// Removes every managed file, newest first, and puts back what it replaced.
pub fn restore_all(host: &Host) -> Result<()> {
    for path in State::load(host)?.managed_files.iter().rev() {
        let file = host.path(path);
        // Forgotten first: a second pass over a restored file would delete it.
        State::update(host, |state| state.managed_files.retain(|managed| managed != path))?;
        match fs::rename(backup_of(&file), &file) {
            Err(error) if error.kind() == ErrorKind::NotFound => host.remove(path)?,
            restored => restored.with_context(|| format!("putting back the earlier {path}"))?,
        }
    }
    Ok(())
}

fn backup_of(file: &Path) -> PathBuf {
    host::hidden_sibling(file, "before-muster")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn restoring_removes_new_files_and_puts_back_replaced_ones() {
        let root = tempfile::tempdir().unwrap();
        let host = Host::new(root.path().into());
        host.write("/etc/theirs", b"theirs", 0o640).unwrap();
        host.write("/etc/same", b"same", 0o644).unwrap();
        for (path, bytes) in [("/etc/theirs", "one"), ("/etc/theirs", "two"), ("/etc/new", "new")] {
            assert!(write(&host, path, bytes.as_bytes(), 0o644).unwrap());
        }
        assert!(!write(&host, "/etc/same", b"same", 0o644).unwrap());
        restore_all(&host).unwrap();
        restore_all(&host).unwrap();
        assert_eq!(host.read_text("/etc/theirs").unwrap().as_deref(), Some("theirs"));
        assert_eq!(host.mode("/etc/theirs"), Some(0o640));
        assert_eq!(host.list("/etc").unwrap(), ["/etc/same", "/etc/theirs"]);
    }
}
