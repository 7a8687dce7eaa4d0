//! The NodeProfile's shell commands. One that has succeeded never runs again; one that was cut short does.

use std::{path::Path, time::Duration};

use anyhow::{Context, Result, ensure};
use muster_shared::sha256_hex;
use tracing::info;

use crate::{agent::Agent, journal::Journal};

const TIMEOUT: Duration = Duration::from_secs(15 * 60);

/// Their output goes to the agent's log and never to the Machine, since it may show a Secret's content.
pub async fn run(agent: &Agent, field: &str, commands: &[String]) -> Result<()> {
    let host = &agent.host;
    for (index, command) in commands.iter().enumerate() {
        let mark = sha256_hex(format!("{field} {index} {command}").as_bytes());
        if Journal::load(host)?.commands_done.contains(&mark) {
            continue;
        }
        let subject = format!("the profile's {field}[{index}] ({:.60})", command.lines().next().unwrap_or_default());
        info!("running {subject}");
        let mut shell = host.command(Path::new("/bin/sh"));
        shell.args(["-e", "-c", "--", command]).env("MUSTER_NODE_NAME", &agent.name);
        let finished = tokio::time::timeout(TIMEOUT, shell.status()).await;
        let status = finished.with_context(|| format!("{subject} ran for 15 minutes and was stopped"))?;
        let status = status.with_context(|| format!("starting {subject}"))?;
        ensure!(status.success(), "{subject} ended with {status}; its output is in `journalctl -u muster-agent`");
        Journal::update(host, |journal| journal.commands_done.push(mark))?;
    }
    Ok(())
}
