//! Removing folders that may have somebody's data mounted inside.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

use super::Host;

/// The mount points strictly inside `folder`, deepest first.
pub fn mounts_in(host: &Host, folder: &str) -> Result<Vec<PathBuf>> {
    let folder = resolved(host, folder);
    let mut inside: Vec<_> = mounts(host)?.into_iter().filter(|m| m.starts_with(&folder) && *m != folder).collect();
    inside.sort_by(|one, other| other.cmp(one));
    Ok(inside)
}

fn mounts(host: &Host) -> Result<Vec<PathBuf>> {
    let table = host.read("/proc/self/mounts")?.unwrap_or_default();
    let unescape =
        |field: &str| field.replace("\\040", " ").replace("\\011", "\t").replace("\\012", "\n").replace("\\134", "\\");
    let table = String::from_utf8_lossy(&table);
    let mount_points = table.lines().filter_map(|line| line.split(' ').nth(1));
    Ok(mount_points.map(|field| host.path(&unescape(field))).collect())
}

/// The mount table names places by their real path, and /var/lib/rancher is often a link to another disk.
fn resolved(host: &Host, folder: &str) -> PathBuf {
    let path = host.path(folder);
    let real_parent = path.parent().and_then(|parent| parent.canonicalize().ok());
    match (real_parent, path.file_name()) {
        (Some(parent), Some(name)) => parent.join(name),
        _ => path,
    }
}

/// Removes `folder` but for mount points and `kept`, follows no link, and returns the mount points that it met.
///
/// A bind mount has the device of its source, so the mount table is asked as well.
pub fn remove_tree(host: &Host, folder: &str, kept: &[String]) -> Result<Vec<PathBuf>> {
    let top = resolved(host, folder);
    let Some(Ok(parent)) = top.parent().map(fs::metadata) else { return Ok(Vec::new()) };
    let kept = kept.iter().map(|path| resolved(host, path)).collect();
    let mut walk = Walk { mounts: mounts(host)?, kept, device: parent.dev(), met: Vec::new() };
    walk.remove(&top).with_context(|| format!("removing {folder}"))?;
    Ok(walk.met)
}

struct Walk {
    mounts: Vec<PathBuf>,
    kept: Vec<PathBuf>,
    device: u64,
    met: Vec<PathBuf>,
}

impl Walk {
    /// Returns whether `path` is gone.
    fn remove(&mut self, path: &Path) -> std::io::Result<bool> {
        let Some(metadata) = super::unless_missing(fs::symlink_metadata(path))? else { return Ok(true) };
        if self.kept.iter().any(|kept| kept == path) {
            return Ok(false);
        }
        if self.mounts.iter().any(|mount| mount == path) || (metadata.is_dir() && metadata.dev() != self.device) {
            self.met.push(path.into());
            return Ok(false);
        }
        if !metadata.is_dir() {
            return fs::remove_file(path).map(|()| true);
        }
        let mut emptied = true;
        for entry in fs::read_dir(path)?.collect::<Result<Vec<_>, _>>()? {
            emptied &= self.remove(&entry.path())?;
        }
        if emptied {
            fs::remove_dir(path)?;
        }
        Ok(emptied)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mounts_kept_folders_and_link_targets_survive() {
        let root = tempfile::tempdir().unwrap();
        let host = Host::new(root.path().canonicalize().unwrap());
        let survivors = ["/disk/k3s/pods/my volume/data", "/disk/k3s/storage/data", "/home/data"];
        for path in survivors.iter().chain(&["/disk/k3s/pods/log", "/disk/k3s/bin/k3s"]) {
            host.write(path, b"x", 0o644).unwrap();
        }
        std::os::unix::fs::symlink(host.path("/home"), host.path("/disk/k3s/link")).unwrap();
        std::os::unix::fs::symlink(host.path("/disk"), host.path("/rancher")).unwrap();
        host.write("/proc/self/mounts", b"/dev/sda1 /disk/k3s/pods/my\\040volume ext4 rw 0 0\n", 0o644).unwrap();

        let met = remove_tree(&host, "/rancher/k3s", &["/rancher/k3s/storage".into()]).unwrap();
        assert_eq!(met, [host.path("/disk/k3s/pods/my volume")]);
        assert_eq!(mounts_in(&host, "/rancher/k3s").unwrap(), met);
        assert!(survivors.iter().all(|path| host.has(path).unwrap()));
        assert_eq!(host.list("/disk/k3s").unwrap(), ["/disk/k3s/pods", "/disk/k3s/storage"]);
        assert!(!host.has("/disk/k3s/pods/log").unwrap());
    }
}
