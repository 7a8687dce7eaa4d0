//! The machines behind the simulated servers, and those that someone owns.

use std::collections::BTreeMap;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::Result;
use tokio::sync::mpsc::UnboundedReceiver;

use crate::hetzner::{Hetzner, Power, Server};
use crate::host::commands::STAND_INS;
use crate::host::{CONSOLE, Hardware, Host, Interface};
use crate::json::{Json, random_hex};
use crate::process::lock;

/// Servers made from a snapshot with this label have the agent baked in.
pub(crate) const BAKED: &str = "lab.muster.k3s/baked";

/// What a new server does when it is first powered on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Boot {
    Now,
    /// It shows as running, but nothing happens on it until [`Fleet::release`].
    Held,
}

type BootHook = Box<dyn FnMut(&Server, &Host) -> Boot + Send>;

pub struct Fleet {
    folder: PathBuf,
    agent: PathBuf,
    environment: Vec<(String, String)>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    hosts: Vec<Arc<Host>>,
    by_server: BTreeMap<u64, Arc<Host>>,
    held: BTreeMap<u64, Server>,
    hook: Option<BootHook>,
}

impl Fleet {
    pub(crate) fn new(folder: &Path, lab: &Path, agent: &Path, mut environment: Vec<(String, String)>) -> Result<Self> {
        let tools = folder.join("bin");
        std::fs::create_dir_all(&tools)?;
        STAND_INS.iter().try_for_each(|name| symlink(lab, tools.join(name)))?;
        // A pasted line calls it, and the real one would drop MUSTER_ROOT and so reach the real system.
        symlink("/usr/bin/env", tools.join("sudo"))?;
        environment.push(("PATH".to_owned(), format!("{}:{}", tools.display(), std::env::var("PATH")?)));
        Ok(Self { folder: folder.to_owned(), agent: agent.to_owned(), environment, state: Mutex::default() })
    }

    /// The newest machine of this name. That of a deleted server is off, and keeps its files.
    pub fn host(&self, name: &str) -> Option<Arc<Host>> {
        self.hosts().into_iter().rfind(|host| host.name == name)
    }

    pub fn hosts(&self) -> Vec<Arc<Host>> {
        lock(&self.state).hosts.clone()
    }

    /// Lets `hook` prepare each new server's machine, and say whether it boots.
    pub fn before_boot(&self, hook: impl FnMut(&Server, &Host) -> Boot + Send + 'static) {
        lock(&self.state).hook = Some(Box::new(hook));
    }

    /// Boots the servers that were held, and removes the hook.
    pub async fn release(&self) -> Result<()> {
        lock(&self.state).hook = None;
        let held = std::mem::take(&mut lock(&self.state).held);
        for server in held.values() {
            self.first_boot(server).await?;
        }
        Ok(())
    }

    /// Boots this server if it is held, and says whether it was.
    pub async fn release_one(&self, server: &Server) -> Result<bool> {
        let Some(server) = lock(&self.state).held.remove(&server.id) else { return Ok(false) };
        self.first_boot(&server).await.map(|()| true)
    }

    /// Adds a running machine that is no server of the project, with the address 192.0.2.N on `eth0`.
    pub async fn add_machine(&self, name: &str, hardware: Hardware) -> Result<Arc<Host>> {
        let host = self.build(name, hardware)?;
        host.plug(Interface::ethernet("eth0", vec![([192, 0, 2, self.hosts().len() as u8].into(), 24)]));
        host.power_on().await?;
        Ok(host)
    }

    /// Puts the agent where its package would.
    pub fn install_agent(&self, host: &Host) -> Result<()> {
        Ok(symlink(&self.agent, host.path("/usr/bin/muster-agent"))?)
    }

    fn build(&self, name: &str, hardware: Hardware) -> Result<Arc<Host>> {
        // Short, because the path of a socket inside it may have only 107 bytes.
        let root = self.folder.join(format!("{name:.24}-{}", random_hex(4)));
        let host = Arc::new(Host::new(name, root, hardware, &self.environment)?);
        lock(&self.state).hosts.push(Arc::clone(&host));
        Ok(host)
    }

    pub(crate) async fn follow(self: Arc<Self>, hetzner: Hetzner, mut signals: UnboundedReceiver<(Power, Server)>) {
        while let Some((power, server)) = signals.recv().await {
            if let Err(error) = self.obey(&hetzner, power, &server).await {
                eprintln!("lab: {power:?} failed for server {}: {error:#}", server.name);
            }
        }
    }

    async fn obey(&self, hetzner: &Hetzner, power: Power, server: &Server) -> Result<()> {
        let host = lock(&self.state).by_server.get(&server.id).cloned();
        let held = lock(&self.state).held.contains_key(&server.id);
        match (power, host) {
            (Power::On, None) => self.provision(hetzner, server).await?,
            (Power::On | Power::Reset, Some(host)) if !held => host.power_on().await?,
            (Power::Reboot, Some(host)) if !held => host.reboot().await?,
            (Power::Attach, Some(host)) => Interface::all_of(server).into_iter().for_each(|it| host.plug(it)),
            (Power::Off, Some(host)) => host.power_off(),
            (Power::Shutdown, host) if !held => {
                if let Some(host) = host {
                    host.shut_down().await;
                }
                hetzner.with(|project| project.switch(server.id, Power::Off));
            }
            (Power::Delete, Some(host)) => {
                lock(&self.state).held.remove(&server.id);
                host.power_off();
            }
            _ => {}
        }
        Ok(())
    }

    async fn provision(&self, hetzner: &Hetzner, server: &Server) -> Result<()> {
        let hardware = hetzner.with(|project| Hardware::of(server, project.catalog.server_type(&server.server_type)));
        let host = self.build(&server.name, hardware)?;
        Interface::all_of(server).into_iter().for_each(|interface| host.plug(interface));
        if server.image.label(BAKED).is_some() {
            self.install_agent(&host)?;
        }
        {
            let mut state = lock(&self.state);
            let boot = state.hook.as_mut().map_or(Boot::Now, |hook| hook(server, &host));
            state.by_server.insert(server.id, host);
            if boot == Boot::Held {
                state.held.insert(server.id, server.clone());
                return Ok(());
            }
        }
        self.first_boot(server).await
    }

    /// Like cloud-init, runs the user data on the first boot only.
    async fn first_boot(&self, server: &Server) -> Result<()> {
        let host = Arc::clone(&lock(&self.state).by_server[&server.id]);
        host.power_on().await?;
        if server.user_data.starts_with("#!/bin/sh") {
            host.run(&server.user_data).map(drop)
        } else {
            host.write(&format!("/var/log/{CONSOLE}"), "The user data is not a #!/bin/sh script, so it was not run.\n")
        }
    }
}
