//! The few lines of shell that get the agent onto a machine and hand it a ticket.

use std::{net::Ipv4Addr, time::Duration};

use anyhow::{Context, Result, ensure};
use muster_shared::ticket::Ticket;
use secrecy::{ExposeSecret, SecretString};

const USER_DATA: &str = include_str!("../../cloud-init/user-data.sh");
const PASTE: &str = include_str!("../../cloud-init/paste.sh");
const MOST_BYTES: usize = 2048;

/// Where a machine gets the agent. Each `url` is a folder that holds `muster-agent-linux-<arch>`.
#[derive(Clone, Debug, PartialEq)]
pub enum AgentSource {
    /// With the SHA-256 for each architecture.
    Web { url: String, amd64: String, arm64: String },
    /// Through the API server's service proxy. The checksum comes the same way, so saved user data outlives an upgrade.
    Scaler { url: String, ca_sha256: String },
}

/// The user data of a server that Muster orders.
pub struct UserData<'a> {
    pub server_url: &'a str,
    pub ticket: &'a Ticket,
    pub machine: &'a str,
    /// Without it the image must have the agent.
    pub agent: Option<&'a AgentSource>,
    /// `amd64` or `arm64`.
    pub arch: &'a str,
    /// For a server with no public IPv4 address, which needs a route and DNS first.
    pub gateway: Option<Ipv4Addr>,
    pub deadline: Duration,
}

impl UserData<'_> {
    pub fn render(&self) -> Result<SecretString> {
        let mut agent = self.agent.cloned();
        if let Some(AgentSource::Web { amd64, arm64, .. }) = &mut agent {
            let unused = if self.arch == "arm64" { amd64 } else { arm64 };
            unused.clear();
        }
        let bootstrap = Bootstrap {
            ticket: self.ticket,
            arguments: vec![format!("--server={}", self.server_url), format!("--name={}", self.machine)],
            agent,
            gateway: self.gateway,
        };
        let script = bootstrap.script(Some(self.arch), self.deadline)?;
        let size = script.expose_secret().len();
        ensure!(
            size <= MOST_BYTES,
            "the user data of {} would be {size} bytes, over its limit of {MOST_BYTES}: shorten the agent URL or the server URL",
            self.machine
        );
        Ok(script)
    }
}

/// A call of `muster-agent join`, with what must happen before it.
pub struct Bootstrap<'a> {
    pub ticket: &'a Ticket,
    pub arguments: Vec<String>,
    pub agent: Option<AgentSource>,
    pub gateway: Option<Ipv4Addr>,
}

impl Bootstrap<'_> {
    /// As cloud-init user data. Without `arch` the machine finds its own.
    pub fn script(&self, arch: Option<&str>, deadline: Duration) -> Result<SecretString> {
        let [url, amd64, arm64, ca] = match &self.agent {
            None => [""; 4],
            Some(AgentSource::Web { url, amd64, arm64 }) => [url.as_str(), amd64, arm64, ""],
            Some(AgentSource::Scaler { url, ca_sha256 }) => [url.as_str(), "", "", ca_sha256],
        };
        let fields = [
            ("@ticket@", quote([self.ticket.text().expose_secret()])?),
            ("@url@", quote([url.trim_end_matches('/')])?),
            ("@amd64@", quote([amd64])?),
            ("@arm64@", quote([arm64])?),
            ("@ca@", quote([ca])?),
            ("@arch@", quote(arch)?),
            ("@gateway@", self.gateway.map(|gateway| gateway.to_string()).unwrap_or_default()),
            ("@seconds@", deadline.as_secs().to_string()),
            ("@arguments@", self.quoted_arguments()?),
        ];
        // One field a line at most, so a value that looks like a field stays text.
        let fill = |line: &str| {
            let filled = fields.iter().find_map(|(field, value)| Some([line.strip_suffix(field)?, value].concat()));
            filled.unwrap_or_else(|| line.to_owned()) + "\n"
        };
        Ok(format!("#!/bin/sh\n{}", self.code(USER_DATA).map(fill).collect::<String>()).into())
    }

    /// As one line to paste into a shell. `echo` is built in, so the ticket shows in no process list.
    pub fn line(&self) -> Result<SecretString> {
        let script = self.code(PASTE).collect::<Vec<_>>().join("; ");
        let download = |words: &[&str]| anyhow::Ok(format!("sh -c '{script}' sh {}", quote(words.iter().copied())?));
        let command = match &self.agent {
            None => "muster-agent join".to_owned(),
            Some(AgentSource::Web { url, amd64, arm64 }) => download(&[url.trim_end_matches('/'), amd64, arm64])?,
            Some(AgentSource::Scaler { url, ca_sha256 }) => download(&[url, ca_sha256])?,
        };
        let (ticket, arguments) = (self.ticket.text(), self.quoted_arguments()?);
        Ok(format!("echo {} | $(command -v sudo) {command} {arguments}", ticket.expose_secret()).into())
    }

    fn quoted_arguments(&self) -> Result<String> {
        let gateway = self.gateway.map(|gateway| format!("--gateway={gateway}"));
        quote(self.arguments.iter().chain(&gateway).map(String::as_str))
    }

    /// The template's lines for this source of the agent, without comments and indentation.
    fn code(&self, template: &'static str) -> impl Iterator<Item = &'static str> {
        let source = if matches!(self.agent, Some(AgentSource::Scaler { .. })) { "scaler" } else { "web" };
        let lines = template.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
        lines.filter_map(move |line| match line.rsplit_once(" # ") {
            Some((code, only_for)) => (only_for == source).then_some(code),
            None => Some(line),
        })
    }
}

fn quote<'a>(words: impl IntoIterator<Item = &'a str>) -> Result<String> {
    shlex::try_join(words).context("a URL or name for the machine's shell holds a NUL byte: remove it")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn render(url: &str, machine: &str) -> Result<String> {
        let user_data = UserData {
            server_url: "https://kubernetes.production.example.com:6443",
            ticket: &Ticket::mint(b"ca").unwrap(),
            machine,
            agent: Some(&AgentSource::Web { url: url.into(), amd64: "e".repeat(64), arm64: "f".repeat(64) }),
            arch: "arm64",
            gateway: Some(Ipv4Addr::new(10, 0, 0, 1)),
            deadline: Duration::from_secs(900),
        };
        user_data.render().map(|script| script.expose_secret().to_owned())
    }

    #[test]
    fn the_longest_name_and_a_long_url_fit_and_an_endless_url_is_refused() {
        let script = render(&format!("https://example.com/{}", "x".repeat(180)), &"m".repeat(63)).unwrap();
        assert!(script.starts_with("#!/bin/sh\n") && !script.contains("=@"), "{script}");
        let error = render(&"x".repeat(2000), "m").unwrap_err();
        assert!(error.to_string().contains("shorten the agent URL"), "{error}");
    }

    #[test]
    fn values_reach_the_shell_as_text() {
        let url = "https://example.com/a b'$(echo no)\"`x`\n@ticket@";
        let script = render(url, "m").unwrap();
        let settings = script.split("root=").next().unwrap();
        let shown = format!("{settings}printf '%s|' \"$url\" \"$@\"");
        let output = std::process::Command::new("sh").args(["-c", &shown]).output().unwrap();
        let arguments = "--server=https://kubernetes.production.example.com:6443|--name=m|--gateway=10.0.0.1|";
        assert_eq!(String::from_utf8_lossy(&output.stdout), format!("{url}|{arguments}"));
    }

    #[test]
    fn the_pasted_script_can_stand_in_single_quotes() {
        assert!(PASTE.lines().all(|line| line.starts_with('#') || !line.contains('\'')));
    }
}
