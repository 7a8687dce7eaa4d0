//! The few lines of shell that get the agent onto a machine and hand it a ticket.

use std::{net::Ipv4Addr, time::Duration};

use anyhow::{Context, Result, ensure};
use muster_shared::ticket::Ticket;
use secrecy::{ExposeSecret, SecretString};

const USER_DATA: &str = include_str!("../../cloud-init/user-data.sh");
const PASTE: &str = include_str!("../../cloud-init/paste.sh");
const MOST_BYTES: usize = 2048;

/// Where the agent for one architecture is downloaded from.
#[derive(Clone, Debug, PartialEq)]
pub struct AgentSource {
    /// The folder that holds `muster-agent-linux-<arch>`.
    pub url: String,
    pub sha256: String,
}

/// The user data of a server that Muster orders.
pub struct UserData<'a> {
    pub server_url: &'a str,
    pub ticket: &'a Ticket,
    pub machine: &'a str,
    /// For this server's architecture. Without it the image must have the agent.
    pub agent: Option<&'a AgentSource>,
    /// `amd64` or `arm64`.
    pub arch: &'a str,
    /// For a server with no public IPv4 address, which needs a route and DNS first.
    pub gateway: Option<Ipv4Addr>,
    pub deadline: Duration,
}

impl UserData<'_> {
    pub fn render(&self) -> Result<SecretString> {
        let checksum = |arch| self.agent.filter(|_| self.arch == arch).map_or("", |agent| &agent.sha256);
        let bootstrap = Bootstrap {
            ticket: self.ticket,
            arguments: vec![format!("--server={}", self.server_url), format!("--name={}", self.machine)],
            download: self.agent.map(|agent| Download {
                url: &agent.url,
                amd64: checksum("amd64"),
                arm64: checksum("arm64"),
            }),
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

/// The agent's folder, and its SHA-256 for each architecture.
#[derive(Clone, Copy, Default)]
pub struct Download<'a> {
    pub url: &'a str,
    pub amd64: &'a str,
    pub arm64: &'a str,
}

/// A call of `muster-agent join`, with what must happen before it.
pub struct Bootstrap<'a> {
    pub ticket: &'a Ticket,
    pub arguments: Vec<String>,
    pub download: Option<Download<'a>>,
    pub gateway: Option<Ipv4Addr>,
}

impl Bootstrap<'_> {
    /// As cloud-init user data. Without `arch` the machine finds its own.
    pub fn script(&self, arch: Option<&str>, deadline: Duration) -> Result<SecretString> {
        let download = self.download.unwrap_or_default();
        let fields = [
            ("@ticket@", quote([self.ticket.text().expose_secret()])?),
            ("@url@", quote([download.url.trim_end_matches('/')])?),
            ("@amd64@", quote([download.amd64])?),
            ("@arm64@", quote([download.arm64])?),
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
        Ok(format!("#!/bin/sh\n{}", code(USER_DATA).map(fill).collect::<String>()).into())
    }

    /// As one line to paste into a shell. `echo` is built in, so the ticket shows in no process list.
    pub fn line(&self) -> Result<SecretString> {
        let command = match self.download {
            None => "muster-agent join".to_owned(),
            Some(Download { url, amd64, arm64 }) => {
                let script = code(PASTE).collect::<Vec<_>>().join("; ");
                format!("sh -c '{script}' sh {}", quote([url.trim_end_matches('/'), amd64, arm64])?)
            }
        };
        let (ticket, arguments) = (self.ticket.text(), self.quoted_arguments()?);
        Ok(format!("echo {} | $(command -v sudo) {command} {arguments}", ticket.expose_secret()).into())
    }

    fn quoted_arguments(&self) -> Result<String> {
        let gateway = self.gateway.map(|gateway| format!("--gateway={gateway}"));
        quote(self.arguments.iter().chain(&gateway).map(String::as_str))
    }
}

fn code(template: &str) -> impl Iterator<Item = &str> {
    template.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'))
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
            agent: Some(&AgentSource { url: url.into(), sha256: "f".repeat(64) }),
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
        assert!(code(PASTE).all(|line| !line.contains('\'')));
    }
}
