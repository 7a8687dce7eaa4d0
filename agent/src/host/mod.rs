//! The machine's files and programs. Paths are given as on a real machine, and resolved under its root.
//!
//! | The agent writes | For |
//! |---|---|
//! | `/etc/muster/join.yaml`, `ticket` | The arguments of `join`, and the ticket |
//! | `/var/lib/muster/` | Progress, the k3s servers, the last report, and the list of files to take away again |
//! | `/etc/rancher/k3s/config.yaml.d/zz-muster.yaml`, `90-muster-profile.yaml` | k3s's configuration |
//! | `/etc/rancher/k3s/muster-registries.yaml` | The profile's `registries`, with their logins |
//! | `/etc/systemd/resolved.conf.d/muster.conf`, or else `/etc/resolv.conf` | The resolvers that go with a gateway |
//! | `/etc/systemd/logind.conf.d/zz-muster.conf` | The time allowed for a shutdown drain |

pub mod logind;
pub mod network;
pub mod removal;
pub mod resolver;
pub mod systemd;

use std::{
    env,
    fs::{self, File},
    io::{self, ErrorKind, Write},
    os::unix::fs::{OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};
use tokio::process::Command;

/// Longer than systemd takes to give up on stopping a unit.
const TOOL_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Clone, Debug)]
pub struct Host {
    root: PathBuf,
}

impl Host {
    pub fn new(root: PathBuf) -> Self {
        Self { root: if root.as_os_str().is_empty() { "/".into() } else { root } }
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.root.join(path.trim_start_matches('/'))
    }

    pub fn has(&self, path: &str) -> Result<bool> {
        self.path(path).try_exists().map_err(|error| explain(error, "looking for", path))
    }

    pub fn mode(&self, path: &str) -> Option<u32> {
        Some(fs::metadata(self.path(path)).ok()?.permissions().mode() & 0o7777)
    }

    pub fn read(&self, path: &str) -> Result<Option<Vec<u8>>> {
        unless_missing(fs::read(self.path(path))).map_err(|error| explain(error, "reading", path))
    }

    pub fn read_text(&self, path: &str) -> Result<Option<String>> {
        let text = self.read(path)?.map(String::from_utf8).transpose();
        text.map_err(|_| anyhow!("{path} is not UTF-8 text: save it as that"))
    }

    /// The paths in a folder, sorted.
    pub fn list(&self, folder: &str) -> Result<Vec<String>> {
        let entries = unless_missing(fs::read_dir(self.path(folder))).map_err(|e| explain(e, "listing", folder))?;
        let Some(entries) = entries else { return Ok(Vec::new()) };
        let names = entries.flatten().filter_map(|entry| entry.file_name().into_string().ok());
        let mut paths: Vec<_> = names.map(|name| format!("{folder}/{name}")).collect();
        paths.sort();
        Ok(paths)
    }

    /// Readers see the old file or the new one, whole, even after a power cut.
    pub fn write(&self, path: &str, bytes: &[u8], mode: u32) -> Result<()> {
        let mut file = self.create_atomic(path)?;
        file.append(bytes)?;
        file.finish(mode)
    }

    pub fn create_atomic(&self, path: &str) -> Result<AtomicFile> {
        let target = self.path(path);
        let part = hidden_sibling(&target, "muster-part");
        let open = || {
            fs::create_dir_all(target.parent().unwrap_or(&self.root))?;
            unless_missing(fs::remove_file(&part))?;
            File::options().write(true).create_new(true).mode(0o600).open(&part)
        };
        let file = open().map_err(|error| explain(error, "writing", path))?;
        Ok(AtomicFile { file, part, target, name: path.into() })
    }

    pub fn remove(&self, path: &str) -> Result<()> {
        unless_missing(fs::remove_file(self.path(path))).map(drop).map_err(|error| explain(error, "removing", path))
    }

    /// A system tool such as `systemctl`. Under another root only a stand-in will do, since the real one ignores it.
    pub fn tool(&self, program: &str) -> Result<Command> {
        let path = env::var_os("PATH").unwrap_or_default();
        let folders = env::split_paths(&path).chain(["/usr/sbin", "/usr/bin", "/sbin", "/bin"].map(PathBuf::from));
        let found = folders.map(|folder| folder.join(program)).find(|file| file.is_file());
        let file =
            found.with_context(|| format!("{program} is not installed; the agent needs systemd and iproute2"))?;
        let is_real = ["/usr", "/bin", "/sbin"].iter().any(|folder| file.starts_with(folder));
        ensure!(self.root == Path::new("/") || !is_real, "MUSTER_ROOT is set, but PATH has no stand-in for {program}");
        Ok(self.command(&file))
    }

    pub fn command(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.root).stdin(Stdio::null()).kill_on_drop(true);
        command
    }

    /// Runs a system tool, and returns what it printed if it succeeded.
    pub async fn run(&self, program: &str, arguments: &[&str]) -> Result<String> {
        let output = self.output(program, arguments).await?;
        let stderr = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "`{program} {}` failed: {}", arguments.join(" "), stderr.trim());
        Ok(String::from_utf8_lossy(&output.stdout).into())
    }

    pub async fn output(&self, program: &str, arguments: &[&str]) -> Result<std::process::Output> {
        let running = tokio::time::timeout(TOOL_TIMEOUT, self.tool(program)?.args(arguments).output());
        let describe = || format!("running `{program} {}`", arguments.join(" "));
        running.await.with_context(describe)?.with_context(describe)
    }
}

/// A file that takes its name only when it is finished.
pub struct AtomicFile {
    file: File,
    part: PathBuf,
    target: PathBuf,
    name: String,
}

impl AtomicFile {
    pub fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.file.write_all(bytes).map_err(|error| explain(error, "writing", &self.name))
    }

    pub fn finish(self, mode: u32) -> Result<()> {
        let finish = || {
            self.file.set_permissions(fs::Permissions::from_mode(mode))?;
            self.file.sync_all()?;
            fs::rename(&self.part, &self.target)?;
            self.target.parent().map_or(Ok(()), |folder| File::open(folder)?.sync_all())
        };
        finish().map_err(|error| explain(error, "writing", &self.name))
    }
}

impl Drop for AtomicFile {
    fn drop(&mut self) {
        // Gone already if it was finished.
        let _ = fs::remove_file(&self.part);
    }
}

/// Hidden, so that programs which read every file of a folder skip it.
pub fn hidden_sibling(file: &Path, suffix: &str) -> PathBuf {
    file.with_file_name(format!(".{}.{suffix}", file.file_name().unwrap_or_default().display()))
}

fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

fn explain(error: io::Error, action: &str, path: &str) -> anyhow::Error {
    let hint = if error.kind() == ErrorKind::PermissionDenied { " (run this as root)" } else { "" };
    anyhow::Error::new(error).context(format!("{action} {path}{hint}"))
}
