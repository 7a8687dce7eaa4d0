//! A real k3s server as the control plane, without a kubelet of its own.
//!
//! It takes several fixed ports, so each lab with one needs a network namespace to itself.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::pki::Pki;
use crate::process::write;

const VARIABLE: &str = "MUSTER_TEST_K3S";
/// That of the lab's server in its private network. k3s refuses to advertise loopback.
const ADDRESS: &str = "10.0.1.1";

#[derive(Clone, Debug)]
pub struct RealK3s {
    pub binary: PathBuf,
    pub version: String,
}

impl RealK3s {
    /// The binary that `MUSTER_TEST_K3S` names, if it is set.
    pub fn from_environment() -> Result<Option<Self>> {
        let Some(binary) = std::env::var_os(VARIABLE).filter(|binary| !binary.is_empty()) else { return Ok(None) };
        let routes = std::fs::read_to_string("/proc/net/route")?;
        let has_way_out = routes.lines().any(|route| route.split_whitespace().nth(1) == Some("00000000"));
        ensure!(!has_way_out, "{VARIABLE} needs a network namespace of its own: use make k3s-test or make vm-test");
        let advice = || format!("cannot run {}: set {VARIABLE} to the path of a k3s binary", binary.display());
        let binary = Path::new(&binary).canonicalize().with_context(advice)?;
        let said = Command::new(&binary).arg("--version").output().with_context(advice)?.stdout;
        let version = String::from_utf8_lossy(&said).split_whitespace().nth(2).with_context(advice)?.to_owned();
        Ok(Some(Self { binary, version }))
    }

    /// It runs in `folder`, and writes nowhere else. Its add-ons are off, since their images cannot be pulled.
    pub(super) fn command(&self, folder: &Path, port: u16, agent_password: &str) -> Command {
        let flags = format!(
            "server --config=/dev/null --disable-agent --rootless --node-name=k3s
             --https-listen-port={port} --node-ip={ADDRESS} --advertise-address={ADDRESS}
             --disable=coredns,local-storage,metrics-server,servicelb,traefik"
        );
        let mut command = Command::new(&self.binary);
        command.env_clear().env("HOME", folder).env("PATH", "/usr/bin:/usr/sbin").current_dir(folder);
        command.env("K3S_AGENT_TOKEN", agent_password);
        command.args(flags.split_whitespace()).arg("--data-dir").arg(folder.join("k3s"));
        for (flag, file) in [("audit-policy-file", "audit-policy.json"), ("audit-log-path", "audit.log")] {
            command.arg(format!("--kube-apiserver-arg={flag}={}", folder.join(file).display()));
        }
        command
    }
}

/// k3s uses the authorities that it finds at its first start. So the lab's clients hold with it too.
pub(super) fn write_authorities(folder: &Path, pki: &Pki) -> Result<()> {
    let folder = folder.join("k3s/server/tls");
    for (name, authority) in [("server", &pki.server), ("client", &pki.client), ("request-header", &pki.request_header)]
    {
        write(&folder.join(format!("{name}-ca.crt")), &authority.certificate)?;
        write(&folder.join(format!("{name}-ca.key")), &authority.key)?;
    }
    Ok(())
}
