//! The chart, and the image that its pod runs: first the earlier release's, and then this checkout's.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use muster_lab::binaries::built;
use muster_lab::host::Host;
use muster_lab::net::Port;
use muster_lab::{Json, Lab};

use crate::shell::Shell;

/// Where user data puts it.
const AGENT: &str = "/usr/local/bin/muster-agent";

pub struct Installation<'a> {
    lab: &'a Lab,
    shell: Shell,
    old_agent: Vec<u8>,
    todays_agent: Vec<u8>,
    /// The image's `/agent`.
    agents: PathBuf,
    _port: Port,
}

/// The first shell example under a heading.
fn commands<'a>(page: &'a str, heading: &str) -> &'a str {
    let (_, section) = page.split_once(&format!("\n## {heading}\n")).unwrap();
    section.split_once("```sh\n").unwrap().1.split_once("```").unwrap().0
}

impl<'a> Installation<'a> {
    /// Installs the release in this folder. As by default, machines get their agent from the scaler.
    pub async fn of(lab: &'a Lab, release: &Path) -> Self {
        let (port, agents) = (Port::reserve().unwrap(), lab.folder().join("agents"));
        let address = format!("127.0.0.1:{}", port.number);
        lab.cluster.front.proxy_services_to(&format!("http://{address}"));
        lab.scaler.set_env("MUSTER_AGENT_URL", "");
        lab.scaler.set_env("MUSTER_AGENT_SHA256", "");
        let flags = format!(
            "--metrics-address={address},--agent-dir={},--agent-service=muster-system/muster:http",
            agents.display()
        );

        let installation = Self {
            lab,
            shell: Shell::of(lab),
            old_agent: fs::read(release.join("muster-agent")).unwrap(),
            todays_agent: fs::read(built("muster-agent").unwrap()).unwrap(),
            agents,
            _port: port,
        };
        let install = format!(
            "cd '{}/source'
             kubectl create namespace muster-system
             printenv HCLOUD_TOKEN | kubectl -n muster-system create secret generic hetzner --from-file=token=/dev/stdin
             helm install muster packaging/chart -n muster-system --set clusterName=lab \
               --set hetzner.tokenSecret=hetzner --set 'extraArgs={{{flags}}}'",
            release.display()
        );
        installation.shell.run(&install).await;
        installation.serve(&installation.old_agent);
        lab.run_installed_scaler().await.unwrap();
        installation
    }

    fn serve(&self, agent: &[u8]) {
        fs::create_dir_all(&self.agents).unwrap();
        fs::write(self.agents.join("muster-agent-linux-amd64"), agent).unwrap();
    }

    /// Follows the manual word for word. The old scaler runs on meanwhile, as it does until its pod ends.
    pub async fn upgrade_chart(&self) {
        let pods = async || self.lab.list("pods?labelSelector=app.kubernetes.io/name=muster").await;
        let old = pods().await.remove(0);
        self.shell.run(commands(include_str!("../../../docs/installing.md"), "Upgrading")).await;
        let is_replaced = async || matches!(&pods().await[..], [pod] if pod.name() != old.name());
        self.lab.eventually("the scaler has a new pod", is_replaced).await;
    }

    pub async fn start_todays_scaler(&self) {
        self.serve(&self.todays_agent);
        self.lab.scaler.set_binary(&built("muster").unwrap());
        self.lab.run_installed_scaler().await.unwrap();
    }

    /// By machine: the id of its agent's process, if that runs the earlier release.
    pub fn old_agents(&self) -> BTreeMap<String, u32> {
        let mut found = BTreeMap::new();
        for host in self.lab.fleet.hosts() {
            let Some(process) = host.unit("muster-agent").process else { continue };
            if fs::read(format!("/proc/{}/exe", process.id())).is_ok_and(|binary| binary == self.old_agent) {
                found.insert(host.name.clone(), process.id());
            }
        }
        found
    }

    pub fn has_todays_agent(&self, host: &Host) -> bool {
        fs::read(host.path(AGENT)).unwrap() == self.todays_agent
    }

    pub fn give_todays_agent(&self, host: &Host) {
        fs::remove_file(host.path(AGENT)).unwrap();
        std::os::unix::fs::symlink(built("muster-agent").unwrap(), host.path(AGENT)).unwrap();
    }
}
