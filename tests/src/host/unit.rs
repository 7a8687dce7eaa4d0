//! The unit file of a systemd service.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use tokio::net::UnixDatagram;

use super::service::Service;
use super::{Host, under};
use crate::json::random_hex;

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

    pub fn start(&self, host: &Host, unit: &str) -> Result<Service> {
        let mut command = self.command(host)?;
        let mut notifications = None;
        if self.get("Type") == "notify" {
            let socket = host.path(&format!("run/systemd/{}", random_hex(8)));
            notifications = Some(UnixDatagram::bind(&socket)?);
            command.env("NOTIFY_SOCKET", socket);
        }
        Ok(Service::start(command, notifications, self.get("Restart"), host.log_path(unit)))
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
