//! A systemd service: its unit file and its running process.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::net::UnixDatagram;

use super::{Host, under};
use crate::json::random_hex;
use crate::process::{Process, Task, lock};

/// Shorter than any `RestartSec`, so that tests do not wait for it.
const RESTART_DELAY: Duration = Duration::from_millis(300);

const UNIT_FOLDERS: [&str; 3] = ["etc/systemd/system", "lib/systemd/system", "usr/lib/systemd/system"];

pub(super) struct UnitFile(Vec<(String, String)>);

fn assignments(text: &str) -> Vec<(String, String)> {
    let joined = text.replace("\\\n", " ");
    let lines = joined.lines().map(str::trim).filter(|line| !line.starts_with(['#', ';']));
    lines.filter_map(|line| line.split_once('=')).map(|(key, value)| (key.trim().into(), value.trim().into())).collect()
}

impl UnitFile {
    pub fn load(root: &Path, unit: &str) -> Option<Self> {
        let text = UNIT_FOLDERS.iter().find_map(|folder| std::fs::read_to_string(root.join(folder).join(unit)).ok())?;
        Some(Self(assignments(&text.replace("%N", unit.trim_end_matches(".service")))))
    }

    fn all(&self, key: &str) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |(name, _)| name == key).map(|(_, value)| value.as_str())
    }

    fn get(&self, key: &str) -> &str {
        self.all(key).last().unwrap_or_default()
    }

    pub fn conditions_hold(&self, root: &Path) -> bool {
        self.all("ConditionPathExists")
            .all(|path| under(root, path.trim_start_matches('!')).exists() != path.starts_with('!'))
    }

    /// Only `ExecStart` is run, and only from under the root, so nothing reaches the real system.
    fn command(&self, host: &Host) -> Result<Command> {
        let words = shlex::split(self.get("ExecStart")).unwrap_or_default();
        let (program, arguments) = words.split_first().context("the unit has no usable ExecStart")?;
        let mut command = host.command(under(host.root(), program));
        command.args(arguments);
        for assignment in self.all("Environment").filter_map(shlex::split).flatten() {
            command.envs(assignment.split_once('='));
        }
        for file in self.all("EnvironmentFile") {
            match std::fs::read_to_string(host.path(file.trim_start_matches('-'))) {
                Ok(text) => {
                    command.envs(assignments(&text).iter().map(|(key, it)| (key, it.trim_matches(['"', '\'']))));
                }
                Err(_) if file.starts_with('-') => {}
                Err(error) => return Err(error).with_context(|| format!("cannot read EnvironmentFile {file}")),
            }
        }
        Ok(command)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    #[default]
    Inactive,
    /// Started, and yet to say that it is ready.
    Starting,
    Running,
    /// Ended, and about to be started again.
    Restarting,
    Failed,
}

#[derive(Clone, Default)]
pub struct UnitState {
    pub phase: Phase,
    pub restarts: u32,
    pub process: Option<Arc<Process>>,
}

pub(super) struct Service {
    state: Arc<Mutex<UnitState>>,
    supervisor: Option<Task>,
}

impl Service {
    pub fn start(host: &Host, unit: &str, file: &UnitFile) -> Result<Self> {
        let notify = host.path(&format!("run/systemd/{}", random_hex(8)));
        let mut command = file.command(host)?;
        let supervision = Supervision {
            notifications: if file.get("Type") == "notify" { Some(UnixDatagram::bind(&notify)?) } else { None },
            restart: file.get("Restart").to_owned(),
            log: host.log_path(unit),
            state: Arc::new(Mutex::new(UnitState { phase: Phase::Starting, ..UnitState::default() })),
        };
        if supervision.notifications.is_some() {
            command.env("NOTIFY_SOCKET", notify);
        }
        Ok(Self { state: Arc::clone(&supervision.state), supervisor: Some(Task::spawn(supervision.run(command))) })
    }

    pub fn state(&self) -> UnitState {
        lock(&self.state).clone()
    }

    /// SIGTERM, and SIGKILL if that does not do.
    pub async fn stop(mut self) {
        self.supervisor = None;
        if let Some(process) = self.state().process {
            process.terminate();
            let _ = tokio::time::timeout(Duration::from_secs(10), process.ended()).await;
        }
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        self.supervisor = None;
        if let Some(process) = lock(&self.state).process.take() {
            process.kill();
        }
    }
}

struct Supervision {
    notifications: Option<UnixDatagram>,
    restart: String,
    log: PathBuf,
    state: Arc<Mutex<UnitState>>,
}

impl Supervision {
    async fn run(self, mut command: Command) {
        loop {
            let succeeded = match Process::spawn(&mut command, &self.log) {
                Ok(process) => self.follow(Arc::new(process)).await,
                Err(error) => {
                    let _ = std::fs::write(&self.log, format!("systemd: {error:#}\n"));
                    false
                }
            };
            let phase = match (self.restart.as_str(), succeeded) {
                ("always", _) | ("on-failure", false) => Phase::Restarting,
                (_, true) => Phase::Inactive,
                (_, false) => Phase::Failed,
            };
            self.enter(phase, None);
            if phase != Phase::Restarting {
                return;
            }
            tokio::time::sleep(RESTART_DELAY).await;
            lock(&self.state).restarts += 1;
        }
    }

    async fn follow(&self, process: Arc<Process>) -> bool {
        let phase = if self.notifications.is_some() { Phase::Starting } else { Phase::Running };
        self.enter(phase, Some(Arc::clone(&process)));
        let listen = async {
            let mut message = [0; 4096];
            while let Some(socket) = &self.notifications
                && let Ok(length) = socket.recv(&mut message).await
            {
                if String::from_utf8_lossy(&message[..length]).lines().any(|line| line == "READY=1") {
                    lock(&self.state).phase = Phase::Running;
                }
            }
            std::future::pending().await
        };
        tokio::select! {
            status = process.ended() => status.success(),
            never = listen => never,
        }
    }

    fn enter(&self, phase: Phase, process: Option<Arc<Process>>) {
        let mut state = lock(&self.state);
        (state.phase, state.process) = (phase, process);
    }
}
