//! A machine: a root folder, and the processes that run from it.
//!
//! systemd, `ip` and the other system commands are stand-ins. There is no logind.

pub mod commands;
mod hardware;
mod output;
mod power;
mod service;
mod systemctl;
mod unit;

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex};

use anyhow::Result;

use crate::json::random_hex;
use crate::process::{Process, Task, lock, read_log, write};
pub use hardware::{Hardware, Interface};
pub use service::{Phase, UnitState};
use service::{Service, unit_name};

/// The log of the user data, and of scripts started with [`Host::run`].
pub const CONSOLE: &str = "console.out";

const WANTS: &str = "etc/systemd/system/multi-user.target.wants";

/// Where one of a machine's absolute paths really is.
pub(crate) fn under(root: &Path, path: &str) -> PathBuf {
    root.join(path.trim_start_matches('/'))
}

pub struct Host {
    pub name: String,
    pub hardware: Hardware,
    root: PathBuf,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    environment: BTreeMap<String, String>,
    interfaces: Vec<Interface>,
    commands: Vec<String>,
    /// Answers the stand-in commands while the machine is on.
    power: Option<Task>,
    stopping: bool,
    gateway: Option<String>,
    services: BTreeMap<String, Service>,
    scripts: Vec<Arc<Process>>,
}

impl Host {
    /// Makes a machine that is still off.
    pub(crate) fn new(name: &str, root: PathBuf, hardware: Hardware, environment: &[(String, String)]) -> Result<Self> {
        for (path, contents) in [
            ("sys/class/dmi/id/sys_vendor", hardware.vendor.clone()),
            ("sys/class/dmi/id/product_serial", hardware.serial.clone()),
            ("etc/hostname", name.to_owned()),
            ("proc/sys/kernel/hostname", name.to_owned()),
            ("etc/machine-id", random_hex(32)),
            ("proc/meminfo", format!("MemTotal:       {} kB", hardware.memory_kib)),
            (Hardware::FILE, serde_json::to_string(&hardware)?),
        ] {
            write(&root.join(path), contents + "\n")?;
        }
        for folder in [WANTS, "usr/local/bin", "usr/bin", "var/log", "var/lib", "var/tmp", "tmp", "root"] {
            std::fs::create_dir_all(root.join(folder))?;
        }
        let at = root.display();
        let own = [
            ("MUSTER_ROOT", at.to_string()),
            ("MUSTER_CAPACITY", hardware.as_capacity()),
            ("HOME", format!("{at}/root")),
            ("TMPDIR", format!("{at}/tmp")),
            // There is no such socket. It keeps the agent away from the real system's logind.
            ("DBUS_SYSTEM_BUS_ADDRESS", format!("unix:path={at}/run/dbus/system_bus_socket")),
        ];
        let environment = environment.iter().cloned().chain(own.map(|(key, value)| (key.to_owned(), value))).collect();
        Ok(Self { name: name.to_owned(), hardware, root, state: Mutex::new(State { environment, ..State::default() }) })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Where one of the machine's paths really is.
    pub fn path(&self, path: &str) -> PathBuf {
        under(&self.root, path)
    }

    pub fn read(&self, path: &str) -> Option<String> {
        std::fs::read_to_string(self.path(path)).ok()
    }

    pub fn write(&self, path: &str, contents: &str) -> Result<()> {
        write(&self.path(path), contents)
    }

    /// Sets a variable for every process that starts from now on.
    pub fn set_env(&self, name: &str, value: &str) {
        lock(&self.state).environment.insert(name.to_owned(), value.to_owned());
    }

    fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(&lock(&self.state).environment).current_dir(&self.root);
        command
    }

    /// Starts a shell script, whose output goes to the log [`CONSOLE`].
    pub fn run(&self, script: &str) -> Result<Arc<Process>> {
        let file = self.path(&format!("var/lib/cloud/scripts/{}", random_hex(8)));
        write(&file, script)?;
        let process = Arc::new(Process::spawn(self.command("/bin/sh").arg(file), &self.log_path(CONSOLE))?);
        lock(&self.state).scripts.push(Arc::clone(&process));
        Ok(process)
    }

    pub fn unit(&self, unit: &str) -> UnitState {
        lock(&self.state).services.get(&unit_name(unit)).map(Service::state).unwrap_or_default()
    }

    /// `kill -9`, after which the unit restarts if its file says so. Tells whether it was running.
    pub fn kill_unit(&self, unit: &str) -> bool {
        self.unit(unit).process.inspect(|process| process.kill()).is_some()
    }

    pub fn interfaces(&self) -> Vec<Interface> {
        lock(&self.state).interfaces.clone()
    }

    pub fn plug(&self, interface: Interface) {
        self.unplug(&interface.name);
        lock(&self.state).interfaces.push(interface);
    }

    pub fn unplug(&self, name: &str) -> Option<Interface> {
        lock(&self.state).interfaces.extract_if(.., |interface| interface.name == name).next()
    }

    /// Every call of a stand-in command so far, such as `systemctl start k3s-agent`.
    pub fn commands(&self) -> Vec<String> {
        lock(&self.state).commands.clone()
    }

    fn log_path(&self, unit: &str) -> PathBuf {
        self.path("var/log").join(unit_name(unit))
    }

    /// The output of a unit, or of [`CONSOLE`].
    pub fn log(&self, unit: &str) -> String {
        read_log(&self.log_path(unit))
    }
}
