//! Finds the programs that the lab runs, and fetches the Kubernetes ones if need be.

mod release;

use std::ffi::OsStr;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

pub use self::release::KUBERNETES_VERSION;
use self::release::{Archive, HELM_VERSION, PROGRAMS, run};

/// Where etcd, the Kubernetes servers and a matching kubectl are.
#[derive(Clone)]
pub struct Binaries {
    folders: Vec<PathBuf>,
}

impl Binaries {
    /// Takes them from PATH, else from conda-forge, else from their makers' releases.
    pub fn find() -> Result<Self> {
        let path = std::env::var_os("PATH").unwrap_or_default();
        if let Some(found) = Self::on_path(&path) {
            return Ok(found);
        }
        let packages = ["server", "client"].map(|part| format!("kubernetes-{part}={KUBERNETES_VERSION}"));
        let packages = [&["etcd".to_owned()], &packages[..]].concat();
        let folder = fetch(&format!("kubernetes-{KUBERNETES_VERSION}"), &packages, || Ok(release::pinned()?.into()));
        let advice = || format!("cannot fetch the Kubernetes binaries; put {} on PATH instead", PROGRAMS.join(", "));
        Ok(Self { folders: vec![folder.with_context(advice)?] })
    }

    fn on_path(path: &OsStr) -> Option<Self> {
        // A kubectl beside the API server has its version, which another on PATH may not.
        let beside = which("kube-apiserver", path)?.parent()?.to_owned();
        let found = Self { folders: std::iter::once(beside).chain(std::env::split_paths(path)).collect() };
        PROGRAMS.iter().all(|program| found.path(program).is_file()).then_some(found)
    }

    pub fn path(&self, program: &str) -> PathBuf {
        let mut candidates = self.folders.iter().map(|folder| folder.join(program));
        candidates.find(|path| path.is_file()).unwrap_or_else(|| self.folders[0].join(program))
    }
}

/// Helm, from the same sources.
pub fn helm() -> Result<PathBuf> {
    if let Some(found) = which("helm", &std::env::var_os("PATH").unwrap_or_default()) {
        return Ok(found);
    }
    let package = format!("kubernetes-helm={HELM_VERSION}");
    let folder = fetch(&format!("helm-{HELM_VERSION}"), &[package], || Ok(vec![release::helm()?]));
    Ok(folder.context("cannot fetch helm; put it on PATH instead")?.join("helm"))
}

/// Returns the folder with the programs, which it fills once.
fn fetch(name: &str, packages: &[String], archives: impl FnOnce() -> Result<Vec<Archive>>) -> Result<PathBuf> {
    let cache = cache_folder()?;
    std::fs::create_dir_all(&cache).with_context(|| format!("cannot make {}", cache.display()))?;
    let guard = File::create(cache.join("lock"))?;
    guard.lock().context("cannot wait for another lab's download")?;

    let prefix = cache.join(name);
    let (bin, complete) = (prefix.join("bin"), prefix.join("complete"));
    if !complete.exists() {
        eprintln!("Fetching {name} into {}, once.", prefix.display());
        if !from_conda(&prefix, packages) {
            let _ = std::fs::remove_dir_all(&prefix);
            archives()?.iter().try_for_each(|archive| archive.unpack(&bin))?;
        }
        File::create(complete)?;
    }
    Ok(bin)
}

fn from_conda(prefix: &Path, packages: &[String]) -> bool {
    let Some(micromamba) = which("micromamba", &std::env::var_os("PATH").unwrap_or_default()) else { return false };
    let _ = std::fs::remove_dir_all(prefix);
    let mut create = Command::new(micromamba);
    create.args(["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge", "--prefix"]);
    run(create.arg(prefix).args(packages))
        .inspect_err(|error| eprintln!("{error:#}\nTrying the release downloads."))
        .is_ok()
}

fn which(program: &str, path: &OsStr) -> Option<PathBuf> {
    std::env::split_paths(path).map(|folder| folder.join(program)).find(|candidate| candidate.is_file())
}

fn cache_folder() -> Result<PathBuf> {
    let chosen = std::env::var_os("XDG_CACHE_HOME").filter(|folder| !folder.is_empty()).map(PathBuf::from);
    let cache = chosen.or_else(|| std::env::home_dir().map(|home| home.join(".cache")));
    Ok(cache.context("no cache folder; set XDG_CACHE_HOME or HOME")?.join("muster-lab"))
}

/// One of this workspace's binaries, from the folder that the running program was built into.
pub fn built(program: &str) -> Result<PathBuf> {
    let running = std::env::current_exe().context("cannot tell where this program is")?;
    let folder = running.ancestors().skip(1).find(|folder| !folder.ends_with("deps")).context("no parent folder")?;
    let path = folder.join(program);
    ensure!(path.is_file(), "{} is missing; run `cargo build --workspace` first", path.display());
    Ok(path)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::process::write;

    #[test]
    fn path_is_used_only_when_complete_and_kubectl_beside_the_servers_wins() {
        let folder = tempfile::tempdir().unwrap();
        let (first, servers) = (folder.path().join("first"), folder.path().join("servers"));
        let path = std::env::join_paths([&first, &servers]).unwrap();
        write(&first.join("kubectl"), "").unwrap();
        PROGRAMS[1..].iter().for_each(|program| write(&servers.join(program), "").unwrap());
        assert!(Binaries::on_path(&path).is_none());

        write(&first.join("etcd"), "").unwrap();
        let found = Binaries::on_path(&path).unwrap();
        assert_eq!(found.path("kubectl"), servers.join("kubectl"));
        assert_eq!(found.path("etcd"), first.join("etcd"));
    }
}
