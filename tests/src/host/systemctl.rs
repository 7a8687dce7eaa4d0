//! The stand-in for `systemctl`.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::output::Output;
use super::service::{Phase, unit_name};
use super::unit::UnitFile;
use super::{Host, WANTS};
use crate::process::{lock, write};

#[derive(Default)]
struct Invocation<'a> {
    verb: &'a str,
    units: Vec<String>,
    flags: Vec<&'a str>,
    properties: Vec<&'a str>,
}

impl<'a> Invocation<'a> {
    fn parse(arguments: &'a [String]) -> Self {
        let (mut parsed, mut words) = (Self::default(), arguments.iter().map(String::as_str));
        while let Some(word) = words.next() {
            match word.split_once('=').unwrap_or((word, "")) {
                ("-p" | "--property", "") => parsed.properties.extend(words.next().unwrap_or_default().split(',')),
                ("--property", list) => parsed.properties.extend(list.split(',')),
                _ if word.starts_with('-') => parsed.flags.push(word),
                _ if parsed.verb.is_empty() => parsed.verb = word,
                _ => parsed.units.push(unit_name(word)),
            }
        }
        parsed
    }

    fn has(&self, flag: &str) -> bool {
        self.flags.contains(&flag)
    }
}

impl Host {
    /// Does what `systemctl` with these arguments does on the machine.
    pub async fn systemctl(&self, arguments: &[String]) -> Result<Output> {
        let call = Invocation::parse(arguments);
        match call.verb {
            "daemon-reload" => return Ok(Output::default()),
            "is-system-running" if lock(&self.state).stopping => {
                return Ok(Output { code: 1, ..Output::text("stopping") });
            }
            "is-system-running" => return Ok(Output::text("running")),
            _ => ensure!(!call.units.is_empty(), "Too few arguments."),
        }
        let mut output = Output::default();
        for unit in &call.units {
            let one = self.manage(&call, unit).await?;
            output.stdout += &one.stdout;
            output.code = output.code.max(one.code);
        }
        Ok(output)
    }

    async fn manage(&self, call: &Invocation<'_>, unit: &str) -> Result<Output> {
        let (link, wait) = (self.path(WANTS).join(unit), !call.has("--no-block"));
        let file = || UnitFile::load(self.root(), unit).with_context(|| format!("Unit {unit} not found."));
        match call.verb {
            // The machine's own services, which the lab does not have.
            "kill" | "reload" | "restart" | "try-restart" if unit.starts_with("systemd-") => {}
            "enable" => {
                file()?;
                write(&link, "")?;
                if call.has("--now") {
                    self.start_unit(unit, wait).await?;
                }
            }
            "disable" => {
                file()?;
                let _ = std::fs::remove_file(link);
                if call.has("--now") {
                    self.stop_unit(unit).await;
                }
            }
            "start" => self.start_unit(unit, wait).await?,
            "try-restart" if self.unit(unit).process.is_none() => {}
            "restart" | "try-restart" => {
                self.stop_unit(unit).await;
                self.start_unit(unit, wait).await?;
            }
            "stop" => {
                if !self.stop_unit(unit).await {
                    file()?;
                }
            }
            "kill" => ensure!(self.kill_unit(unit), "Failed to kill unit {unit}: No main process to kill"),
            "reset-failed" => {}
            "is-enabled" if link.symlink_metadata().is_ok() => return Ok(Output::text("enabled")),
            "is-enabled" => return Ok(Output { code: 1, ..Output::text("disabled") }),
            "is-active" => {
                let phase = self.unit(unit).phase;
                return Ok(Output {
                    code: if phase == Phase::Running { 0 } else { 3 },
                    ..Output::text(states(phase).0)
                });
            }
            "show" => return Ok(self.show(call, unit, file().is_ok())),
            verb => bail!("Unknown command verb {verb}."),
        }
        Ok(Output::default())
    }

    fn show(&self, call: &Invocation, unit: &str, loaded: bool) -> Output {
        let state = self.unit(unit);
        let failed = matches!(state.phase, Phase::Restarting | Phase::Failed);
        let properties = [
            ("MainPID", state.process.map_or(0, |process| process.id()).to_string()),
            ("Result", if failed { "exit-code" } else { "success" }.to_owned()),
            ("NRestarts", state.restarts.to_string()),
            ("LoadState", if loaded { "loaded" } else { "not-found" }.to_owned()),
            ("ActiveState", states(state.phase).0.to_owned()),
            ("SubState", states(state.phase).1.to_owned()),
        ];
        let wanted =
            properties.into_iter().filter(|(name, _)| call.properties.is_empty() || call.properties.contains(name));
        let line = |(name, value)| if call.has("--value") { value } else { format!("{name}={value}") };
        Output::text(&wanted.map(line).collect::<Vec<_>>().join("\n"))
    }

    /// With `wait`, a unit of `Type=notify` that never gets ready makes this hang, as it really does.
    pub(super) async fn start_unit(&self, unit: &str, wait: bool) -> Result<()> {
        let file = UnitFile::load(self.root(), unit).with_context(|| format!("Unit {unit} not found."))?;
        if matches!(self.unit(unit).phase, Phase::Inactive | Phase::Failed) && file.conditions_hold(self.root()) {
            let service = file.start(self, unit)?;
            lock(&self.state).services.insert(unit.to_owned(), service);
        }
        while wait && self.unit(unit).phase == Phase::Starting {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        let failed = wait && matches!(self.unit(unit).phase, Phase::Restarting | Phase::Failed);
        ensure!(!failed, "Job for {unit} failed because the control process exited with error code.");
        Ok(())
    }

    /// Tells whether the unit had been started.
    pub(super) async fn stop_unit(&self, unit: &str) -> bool {
        let Some(service) = lock(&self.state).services.remove(unit) else { return false };
        service.stop().await;
        true
    }
}

fn states(phase: Phase) -> (&'static str, &'static str) {
    match phase {
        Phase::Inactive => ("inactive", "dead"),
        Phase::Starting => ("activating", "start"),
        Phase::Running => ("active", "running"),
        Phase::Restarting => ("activating", "auto-restart"),
        Phase::Failed => ("failed", "failed"),
    }
}
