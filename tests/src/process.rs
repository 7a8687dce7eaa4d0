//! Child processes and folders that cannot outlive the lab, however it ends.

use std::fs::File;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use tokio::task::AbortHandle;

/// Locks even a poisoned mutex, since cleaning up after a failed test must still work.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Starts a shell that runs `action` once its input closes. The kernel closes it when the lab
/// ends, even by `kill -9`. Its own process group keeps Ctrl-C from reaching it first.
fn keeper(action: &str, argument: &Path) -> Result<Child> {
    Command::new("/bin/sh")
        .args(["-c", &format!("read -r _; {action}"), "muster-lab-keeper"])
        .arg(argument)
        .process_group(0)
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .context("cannot start /bin/sh")
}

/// A process together with everything it starts. Dropping it kills them all.
pub struct Process {
    child: Mutex<Child>,
    keeper: Child,
}

impl Process {
    /// Starts `command`, appending its output to `log`.
    pub fn spawn(command: &mut Command, log: &Path) -> Result<Self> {
        let output = File::options().create(true).append(true).open(log);
        let output = output.with_context(|| format!("cannot open {}", log.display()))?;
        command.stdin(Stdio::null()).stderr(output.try_clone()?).stdout(output);
        let mut keeper = keeper("kill -9 0", log)?;
        match command.process_group(Pid::from_child(&keeper).as_raw_nonzero().get()).spawn() {
            Ok(child) => Ok(Self { child: Mutex::new(child), keeper }),
            Err(error) => {
                keeper.wait()?;
                Err(error).with_context(|| format!("cannot start {}", command.get_program().display()))
            }
        }
    }

    pub fn id(&self) -> u32 {
        lock(&self.child).id()
    }

    /// How it ended, or `None` while it runs.
    pub fn status(&self) -> Option<ExitStatus> {
        lock(&self.child).try_wait().ok().flatten()
    }

    pub async fn ended(&self) -> ExitStatus {
        loop {
            if let Some(status) = self.status() {
                return status;
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }

    /// Sends SIGTERM to the main process.
    pub fn terminate(&self) {
        let mut child = lock(&self.child);
        // Once reaped, its id may belong to someone else.
        if matches!(child.try_wait(), Ok(None)) {
            let _ = kill_process(Pid::from_child(&child), Signal::TERM);
        }
    }

    /// Sends SIGKILL to the process and its children.
    pub fn kill(&self) {
        let _ = kill_process_group(Pid::from_child(&self.keeper), Signal::KILL);
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        let mut child = lock(&self.child);
        let _ = child.kill();
        let _ = child.wait();
        let _ = self.keeper.wait();
    }
}

/// A temporary folder. It is kept only if `MUSTER_LAB_KEEP` is set.
pub struct Scratch {
    path: PathBuf,
    keeper: Child,
}

impl Scratch {
    pub fn new() -> Result<Self> {
        let folder = tempfile::Builder::new().prefix("muster-lab-").tempdir();
        let path = folder.context("cannot make a temporary folder; check TMPDIR")?.keep();
        // After a kill -9, dying processes may still write there during the first attempt.
        let remove = r#"[ -n "$MUSTER_LAB_KEEP" ] || rm -rf "$1" || { sleep 1; rm -rf "$1"; }"#;
        Ok(Self { keeper: keeper(remove, &path)?, path })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = self.keeper.wait();
    }
}

/// A background task that stops when dropped.
pub struct Task(AbortHandle);

impl Task {
    pub fn spawn(work: impl Future<Output = ()> + Send + 'static) -> Self {
        Self(tokio::spawn(work).abort_handle())
    }

    pub fn is_finished(&self) -> bool {
        self.0.is_finished()
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// Writes a file, making its folder first.
pub(crate) fn write(path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
    if let Some(folder) = path.parent() {
        std::fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
    }
    std::fs::write(path, contents).with_context(|| format!("cannot write {}", path.display()))
}

/// The text of a log, which is empty until something is written.
pub fn read_log(path: &Path) -> String {
    String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).into_owned()
}

pub(crate) fn tail(text: &str, lines: usize) -> String {
    let all: Vec<_> = text.lines().collect();
    all[all.len().saturating_sub(lines)..].join("\n")
}
