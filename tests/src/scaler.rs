//! Runs `muster` under its own service account.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

use crate::process::{Process, lock, read_log, tail};

pub struct Scaler {
    binary: PathBuf,
    log: PathBuf,
    environment: Mutex<BTreeMap<String, String>>,
    arguments: Mutex<Vec<String>>,
    /// With the length that the log had when it started.
    run: Mutex<Option<(Arc<Process>, usize)>>,
}

impl Scaler {
    pub(crate) fn new(binary: PathBuf, log: PathBuf, environment: BTreeMap<String, String>) -> Self {
        Self {
            binary,
            log,
            environment: Mutex::new(environment),
            arguments: Mutex::new(vec!["run".into()]),
            run: Mutex::default(),
        }
    }

    /// A further replica with the same settings, which has yet to be started.
    pub fn replica(&self, identity: &str) -> Self {
        let replica =
            Self::new(self.binary.clone(), self.log.with_file_name(format!("{identity}.log")), self.environment());
        replica.set_env("MUSTER_IDENTITY", identity);
        replica
    }

    /// Its whole configuration.
    pub fn environment(&self) -> BTreeMap<String, String> {
        lock(&self.environment).clone()
    }

    /// Sets a variable from the next start on. An empty value removes it.
    pub fn set_env(&self, name: &str, value: &str) {
        match value {
            "" => lock(&self.environment).remove(name),
            _ => lock(&self.environment).insert(name.to_owned(), value.to_owned()),
        };
    }

    /// Replaces `run` from the next start on.
    pub fn set_arguments(&self, arguments: Vec<String>) {
        *lock(&self.arguments) = arguments;
    }

    /// `muster`, with the scaler's environment and no arguments yet.
    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.binary);
        command.env_clear().envs(self.environment());
        command
    }

    /// Starts it, and waits until its view is complete.
    pub async fn start(&self) -> Result<()> {
        self.spawn()?;
        self.ready().await
    }

    /// Starts it without waiting. One that still runs is killed first.
    pub fn spawn(&self) -> Result<()> {
        self.kill();
        let start = self.log().len();
        *lock(&self.run) =
            Some((Arc::new(Process::spawn(self.command().args(&*lock(&self.arguments)), &self.log)?), start));
        Ok(())
    }

    pub fn is_ready(&self) -> bool {
        let start = lock(&self.run).as_ref().map(|(_, start)| *start);
        start.is_some_and(|start| {
            self.log()[start..].split(|c: char| !c.is_alphanumeric() && c != '_').any(|word| word == "ready")
        })
    }

    pub async fn ready(&self) -> Result<()> {
        let deadline = Instant::now() + crate::patience();
        while !self.is_ready() {
            self.check_alive()?;
            ensure!(Instant::now() < deadline, "the scaler never logged `ready`:\n{}", tail(&self.log(), 20));
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        Ok(())
    }

    /// Fails if it has ended without being asked to.
    pub fn check_alive(&self) -> Result<()> {
        match lock(&self.run).as_ref().and_then(|(process, _)| process.status()) {
            Some(status) => bail!("the scaler ended with {status}:\n{}", tail(&self.log(), 20)),
            None => Ok(()),
        }
    }

    /// Sends SIGTERM, and waits for it to end.
    pub async fn stop(&self) -> Result<std::process::ExitStatus> {
        let (process, _) = lock(&self.run).take().context("the scaler is not running")?;
        process.terminate();
        tokio::time::timeout(crate::patience(), process.ended()).await.context("the scaler ignores SIGTERM")
    }

    /// `kill -9`.
    pub fn kill(&self) {
        *lock(&self.run) = None;
    }

    pub fn pid(&self) -> Option<u32> {
        lock(&self.run).as_ref().map(|(process, _)| process.id())
    }

    /// The output of all its runs.
    pub fn log(&self) -> String {
        read_log(&self.log)
    }
}
