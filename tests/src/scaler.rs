//! Runs `muster` under its own service account.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

use crate::process::{Process, lock, read_log, tail};

pub struct Scaler {
    binary: Mutex<PathBuf>,
    log: PathBuf,
    environment: Mutex<BTreeMap<String, String>>,
    arguments: Mutex<Vec<String>>,
    /// With the length that the log had when it started.
    run: Mutex<Option<(Arc<Process>, usize)>>,
    /// How each earlier run ended that nobody had asked to.
    exits: Mutex<Vec<ExitStatus>>,
}

impl Scaler {
    pub(crate) fn new(binary: PathBuf, log: PathBuf, environment: BTreeMap<String, String>) -> Self {
        Self {
            binary: Mutex::new(binary),
            log,
            environment: Mutex::new(environment),
            arguments: Mutex::new(vec!["run".into()]),
            run: Mutex::default(),
            exits: Mutex::default(),
        }
    }

    /// A further replica with the same settings, which has yet to be started.
    pub fn replica(&self, identity: &str) -> Self {
        let replica = Self::new(
            lock(&self.binary).clone(),
            self.log.with_file_name(format!("{identity}.log")),
            self.environment(),
        );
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

    /// Replaces `muster` from the next start on.
    pub fn set_binary(&self, binary: &Path) {
        *lock(&self.binary) = binary.to_owned();
    }

    /// Replaces `run` from the next start on.
    pub fn set_arguments(&self, arguments: Vec<String>) {
        *lock(&self.arguments) = arguments;
    }

    /// `muster`, with the scaler's environment and no arguments yet.
    pub fn command(&self) -> Command {
        let mut command = Command::new(&*lock(&self.binary));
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

    /// Every panic and every exit that nobody asked for, over all its runs.
    pub fn crashes(&self) -> Vec<String> {
        let mut exits = lock(&self.exits).clone();
        exits.extend(lock(&self.run).as_ref().and_then(|(process, _)| process.status()));
        let mut crashes: Vec<_> = exits.iter().map(|status| format!("the scaler ended with {status}")).collect();
        // A debug build outlives the panic of a task, where a release would abort.
        crashes.extend(self.log().lines().filter(|line| line.contains("panicked at")).map(str::to_owned));
        crashes
    }

    /// Takes the current run, to end it. If it has ended already, a restart must not hide that.
    fn take_run(&self) -> Option<Arc<Process>> {
        let (process, _) = lock(&self.run).take()?;
        lock(&self.exits).extend(process.status());
        Some(process)
    }

    /// Sends SIGTERM, and waits for it to end.
    pub async fn stop(&self) -> Result<ExitStatus> {
        let process = self.take_run().context("the scaler is not running")?;
        process.terminate();
        tokio::time::timeout(crate::patience(), process.ended()).await.context("the scaler ignores SIGTERM")
    }

    /// `kill -9`.
    pub fn kill(&self) {
        drop(self.take_run());
    }

    pub fn pid(&self) -> Option<u32> {
        lock(&self.run).as_ref().map(|(process, _)| process.id())
    }

    /// The output of all its runs.
    pub fn log(&self) -> String {
        read_log(&self.log)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scaler_that_runs(script: &str, folder: &Path) -> Scaler {
        let scaler = Scaler::new("/bin/sh".into(), folder.join("scaler.log"), std::env::vars().collect());
        scaler.set_arguments(vec!["-c".to_owned(), script.to_owned()]);
        scaler
    }

    #[tokio::test]
    async fn an_exit_is_a_crash_even_with_status_0_and_after_a_restart() {
        let folder = tempfile::tempdir().unwrap();
        let scaler = scaler_that_runs("exit 0", folder.path());
        scaler.start().await.unwrap_err();
        assert_eq!(scaler.crashes(), ["the scaler ended with exit status: 0"]);

        scaler.set_arguments(vec!["-c".to_owned(), "echo ready; exec sleep 600".to_owned()]);
        scaler.start().await.unwrap();
        assert_eq!(scaler.crashes(), ["the scaler ended with exit status: 0"]);
    }

    #[tokio::test]
    async fn a_panic_that_it_outlives_is_a_crash() {
        let folder = tempfile::tempdir().unwrap();
        let scaler = scaler_that_runs("echo thread 7 panicked at x.rs >&2; echo ready; exec sleep 600", folder.path());
        scaler.start().await.unwrap();
        assert_eq!(scaler.crashes(), ["thread 7 panicked at x.rs"]);
    }

    #[tokio::test]
    async fn being_killed_or_stopped_is_no_crash() {
        let folder = tempfile::tempdir().unwrap();
        let scaler = scaler_that_runs("echo ready; exec sleep 600", folder.path());
        scaler.start().await.unwrap();
        scaler.start().await.unwrap();
        scaler.stop().await.unwrap();
        assert_eq!(scaler.crashes(), [""; 0]);
    }
}
