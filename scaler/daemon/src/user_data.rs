//! The few lines of shell that get the agent onto a machine and hand it a ticket.

use std::{net::Ipv4Addr, time::Duration};

use anyhow::{Context, Result, ensure};
use muster_shared::ticket::Ticket;
use secrecy::{ExposeSecret, SecretString};

const USER_DATA: &str = include_str!("../../../cloud-init/user-data.sh");
const PASTE: &str = include_str!("../../../cloud-init/paste.sh");
const MOST_BYTES: usize = 2048;

/// Where a machine gets the agent. Each `url` or `path` is a folder that holds `muster-agent-linux-<arch>`.
#[derive(Clone, Debug, PartialEq)]
pub enum AgentSource {
    /// With the SHA-256 for each architecture.
    Web { url: String, amd64: String, arm64: String },
    /// Through any k3s server's service proxy. The checksum comes the same way, so saved user data outlives an upgrade.
    Scaler { path: String, ca_sha256: String },
}

/// The user data of a server that Muster orders.
pub struct UserData<'a> {
    /// Their URLs, the preferred one first. The others are carried as far as there is room.
    pub servers: &'a [String],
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
        let mut bootstrap = Bootstrap {
            ticket: self.ticket,
            servers: self.servers.to_vec(),
            arguments: vec![format!("--name={}", self.machine)],
            agent,
            gateway: self.gateway,
        };
        let mut script = bootstrap.script(Some(self.arch), self.deadline)?;
        while script.expose_secret().len() > MOST_BYTES && bootstrap.servers.len() > 1 {
            bootstrap.servers.pop();
            script = bootstrap.script(Some(self.arch), self.deadline)?;
        }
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
    /// The first is `--server`. The whole list goes into a variable, since an older agent would refuse a new flag.
    pub servers: Vec<String>,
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
            Some(AgentSource::Scaler { path, ca_sha256 }) => [path.as_str(), "", "", ca_sha256],
        };
        let fields = [
            ("@ticket@", quote([self.ticket.text().expose_secret()])?),
            ("@servers@", self.quoted_servers()?),
            ("@url@", quote([url.trim_end_matches('/')])?),
            ("@amd64@", quote([amd64])?),
            ("@arm64@", quote([arm64])?),
            ("@ca@", quote([ca])?),
            ("@arch@", quote(arch)?),
            ("@gateway@", self.gateway.map(|gateway| gateway.to_string()).unwrap_or_default()),
            ("@seconds@", deadline.as_secs().to_string()),
            ("@arguments@", self.quoted_arguments()?),
        ];
        let mut script = String::from("#!/bin/sh\n");
        for line in self.code(USER_DATA) {
            // One field a line at most, so a value that looks like a field stays text.
            match fields.iter().find(|(field, _)| line.ends_with(field)) {
                Some((field, value)) => script.extend([line.trim_end_matches(field), value, "\n"]),
                None => script.extend([line, "\n"]),
            }
        }
        Ok(script.into())
    }

    /// As one line to paste into a shell. `echo` is built in, so the ticket shows in no process list.
    pub fn line(&self) -> Result<SecretString> {
        let script = self.code(PASTE).collect::<Vec<_>>().join("; ");
        let download = |words: &[&str]| anyhow::Ok(format!("sh -c '{script}' sh {}", quote(words.iter().copied())?));
        let command = match &self.agent {
            None => "muster-agent join".to_owned(),
            Some(AgentSource::Web { url, amd64, arm64 }) => download(&[url.trim_end_matches('/'), amd64, arm64])?,
            Some(AgentSource::Scaler { path, ca_sha256 }) => download(&[path, ca_sha256])?,
        };
        let (ticket, arguments) = (self.ticket.text(), self.quoted_arguments()?);
        let variable = if self.lists_servers() {
            format!("env MUSTER_SERVERS={} ", self.quoted_servers()?)
        } else {
            String::new()
        };
        // In the user's own shell, `command -v` would print an alias.
        let sudo = "$(sh -c 'command -v sudo')";
        Ok(format!("echo {} | {sudo} {variable}{command} {arguments}", ticket.expose_secret()).into())
    }

    fn quoted_arguments(&self) -> Result<String> {
        let server = self.servers.first().map(|url| format!("--server={url}"));
        let gateway = self.gateway.map(|gateway| format!("--gateway={gateway}"));
        quote(server.iter().chain(&self.arguments).chain(&gateway).map(String::as_str))
    }

    fn quoted_servers(&self) -> Result<String> {
        let urls: Vec<_> = self.servers.iter().map(|url| url.trim_end_matches('/')).collect();
        quote([urls.join(" ").as_str()])
    }

    fn is_from_scaler(&self) -> bool {
        matches!(self.agent, Some(AgentSource::Scaler { .. }))
    }

    fn lists_servers(&self) -> bool {
        self.servers.len() > 1 || self.is_from_scaler()
    }

    /// The template's lines that apply, without comments and indentation.
    fn code(&self, template: &'static str) -> impl Iterator<Item = &'static str> {
        let lines = template.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
        lines.filter_map(|line| {
            let (code, applies) = match line.rsplit_once(" # ") {
                Some((code, "scaler")) => (code, self.is_from_scaler()),
                Some((code, "web")) => (code, !self.is_from_scaler()),
                Some((code, "servers")) => (code, self.lists_servers()),
                _ => (line, true),
            };
            if applies { Some(code) } else { None }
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
            servers: &["https://kubernetes.production.example.com:6443".into()],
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
    fn further_servers_are_carried_as_far_as_they_fit() {
        let servers: Vec<_> = (101..200).map(|host| format!("https://10.255.255.{host}:6443")).collect();
        let path = "/api/v1/namespaces/muster-system/services/muster:http/proxy/agent".into();
        let user_data = UserData {
            servers: &servers,
            ticket: &Ticket::mint(b"ca").unwrap(),
            machine: &"m".repeat(63),
            agent: Some(&AgentSource::Scaler { path, ca_sha256: "c".repeat(64) }),
            arch: "arm64",
            gateway: Some(Ipv4Addr::new(100, 100, 100, 100)),
            deadline: Duration::from_secs(900),
        };
        let script = user_data.render().unwrap();
        let script = script.expose_secret();
        assert!(script.len() <= MOST_BYTES && script.contains(&servers[..3].join(" ")), "{script}");
        // An agent in an older image takes one `--server`, and no flag that it does not know.
        assert_eq!(script.matches("--server").count(), 1);
    }

    #[test]
    fn every_download_gives_up_on_an_address_that_does_not_answer() {
        let bake = include_str!("../../../cloud-init/bake.sh");
        for script in [USER_DATA, PASTE, bake] {
            let downloads: Vec<_> = script.lines().filter(|line| line.contains("curl -")).collect();
            assert!(!downloads.is_empty(), "{script}");
            assert!(downloads.iter().all(|line| line.contains("--connect-timeout")), "{downloads:?}");
        }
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
