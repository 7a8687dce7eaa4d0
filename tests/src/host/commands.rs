//! System commands that must not reach the real system.
//!
//! Each is a link to `muster-lab`, which passes its arguments over a socket to the [`Host`] that
//! `MUSTER_ROOT` names.

use std::io::Write;
use std::path::PathBuf;
use std::sync::Weak;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::task::JoinSet;

pub use super::output::Output;
use super::service::unit_name;
use super::{Host, Interface};
use crate::process::{lock, tail};

/// Those that [`Host::answer`] does not know are recorded, and succeed.
pub const STAND_INS: [&str; 17] = [
    "systemctl",
    "journalctl",
    "ip",
    "uname",
    "hostname",
    "hostnamectl",
    "resolvectl",
    "networkctl",
    "netplan",
    "modprobe",
    "sysctl",
    "iptables",
    "mount",
    "umount",
    "reboot",
    "poweroff",
    "shutdown",
];

pub(super) const SOCKET: &str = "run/systemd/private";

/// The root folder of the machine that this process runs on.
pub(crate) fn own_root() -> Result<PathBuf> {
    Ok(std::env::var_os("MUSTER_ROOT").context("MUSTER_ROOT is not set; this runs only on a lab machine")?.into())
}

/// Runs a command line on the machine that this process runs on.
pub fn call(words: &[String]) -> Result<Output> {
    let mut stream = std::os::unix::net::UnixStream::connect(own_root()?.join(SOCKET)).context("the machine is off")?;
    stream.write_all(&serde_json::to_vec(words)?)?;
    stream.shutdown(std::net::Shutdown::Write)?;
    Ok(serde_json::from_reader(std::io::BufReader::new(stream))?)
}

pub(super) async fn serve(listener: UnixListener, host: Weak<Host>) {
    let mut calls = JoinSet::new();
    while let Ok((stream, _)) = listener.accept().await
        && let Some(host) = host.upgrade()
    {
        calls.spawn(async move { host.converse(stream).await });
        while calls.try_join_next().is_some() {}
    }
}

impl Host {
    async fn converse(&self, mut stream: UnixStream) -> Result<()> {
        let mut request = Vec::new();
        stream.read_to_end(&mut request).await?;
        let words: Vec<String> = serde_json::from_slice(&request)?;
        lock(&self.state).commands.push(words.join(" "));
        let output = self.answer(&words).await;
        let output =
            output.unwrap_or_else(|error| Output { code: 1, stderr: format!("{error:#}\n"), ..Output::default() });
        Ok(stream.write_all(&serde_json::to_vec(&output)?).await?)
    }

    async fn answer(&self, words: &[String]) -> Result<Output> {
        let (program, arguments) = words.split_first().context("no command")?;
        let has = |choices: &[&str]| arguments.iter().any(|argument| choices.contains(&argument.as_str()));
        Ok(match program.as_str() {
            "systemctl" => self.systemctl(arguments).await?,
            "journalctl" => self.journal(arguments),
            "ip" if has(&["-j", "-json"]) && has(&["a", "addr", "address", "link"]) => {
                let all = [vec![Interface::loopback()], self.interfaces()].concat();
                Output::text(&all.iter().zip(1..).map(|(it, index)| it.render(index)).collect::<Value>().to_string())
            }
            "ip" if has(&["monitor"]) => std::future::pending().await,
            "ip" if has(&["route"]) => self.route(arguments),
            "uname" if has(&["-m"]) => Output::text(if self.hardware.arch == "arm64" { "aarch64" } else { "x86_64" }),
            "uname" if !has(&["-n"]) => Output::text("Linux"),
            "uname" | "hostname" => Output::text(&self.name),
            _ => Output::default(),
        })
    }

    /// Knows only the default route, which a public IPv4 address brings and a reboot forgets.
    fn route(&self, arguments: &[String]) -> Output {
        if let Some(pair) = arguments.windows(2).find(|pair| pair[0] == "via") {
            lock(&self.state).gateway = Some(pair[1].clone());
            return Output::default();
        }
        let public =
            self.interfaces().iter().any(|it| it.name == "eth0" && it.addresses.iter().any(|(ip, _)| ip.is_ipv4()));
        let set = lock(&self.state).gateway.clone().map(|gateway| json!({"dst": "default", "gateway": gateway}));
        let route = set.or(public.then(|| json!({"dst": "default", "gateway": "172.31.1.1", "dev": "eth0"})));
        Output::text(&Value::from_iter(route).to_string())
    }

    fn journal(&self, arguments: &[String]) -> Output {
        let words: Vec<_> = arguments.iter().flat_map(|argument| argument.splitn(2, '=')).collect();
        let value = |flags: [&str; 2]| words.windows(2).find(|pair| flags.contains(&pair[0])).map(|pair| pair[1]);
        let lines = value(["-n", "--lines"]).and_then(|lines| lines.parse().ok()).unwrap_or(usize::MAX);
        Output::text(&tail(&self.log(&unit_name(value(["-u", "--unit"]).unwrap_or_default())), lines))
    }
}
