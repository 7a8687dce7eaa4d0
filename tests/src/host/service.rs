//! The running process of a systemd service.

use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::net::UnixDatagram;

use crate::process::{Process, Task, lock};

/// Shorter than any `RestartSec`, so that tests do not wait for it.
const RESTART_DELAY: Duration = Duration::from_millis(300);

pub(super) fn unit_name(name: &str) -> String {
    if name.contains('.') { name.to_owned() } else { format!("{name}.service") }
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
    /// `restart` is the unit's `Restart=`.
    pub fn start(command: Command, notifications: Option<UnixDatagram>, restart: &str, log: PathBuf) -> Self {
        let state = Arc::new(Mutex::new(UnitState { phase: Phase::Starting, ..UnitState::default() }));
        let supervision = Supervision { notifications, restart: restart.to_owned(), log, state: Arc::clone(&state) };
        Self { state, supervisor: Some(Task::spawn(supervision.run(command))) }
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
